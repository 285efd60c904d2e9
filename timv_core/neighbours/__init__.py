"""Nearest neighbours among rows with gaps."""
