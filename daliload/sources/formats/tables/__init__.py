"""Tables: Parquet, Arrow, CSV, TSV and JSON. Each reader gives pieces, and files.py indexes them."""
