"""All of the SQL. What differs between databases is in `dialects`."""
