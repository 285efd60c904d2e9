"""What a table's catalogue and values say about each column, before any model is trained."""
