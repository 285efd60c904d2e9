"""Parquet files and Delta tables, on a disk or in an object store."""
