"""A table's rules in the flows: learning them, and applying them in a run."""
