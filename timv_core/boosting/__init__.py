"""Boosted TMI: many small trees, each of which splits a whole level on one column."""
