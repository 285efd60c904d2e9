"""Rules between the columns of a row. Start at rule_set.py."""
