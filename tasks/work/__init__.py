"""What the steps do, as plain functions between the warehouse, the store and the core."""
