"""Top-k search over the rows of a matrix."""
