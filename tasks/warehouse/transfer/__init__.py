"""Bringing a source that lies elsewhere to the output's database."""
