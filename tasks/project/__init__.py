"""Configuration files, and a folder of them as one project."""
