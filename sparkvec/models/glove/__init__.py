"""GloVe, and its co-occurrence counts."""
