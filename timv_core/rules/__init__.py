"""Rules between the columns of a row. Start at worksheet.py."""
