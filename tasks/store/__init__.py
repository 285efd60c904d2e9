"""Model versions and their history, in a folder or at an fsspec URL."""
