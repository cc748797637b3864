"""Reading text, CSV, JSON Lines, Parquet and Python data as Arrow batches."""
