"""Finding the rules that a table obeys. Start at finder.py."""
