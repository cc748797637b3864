"""Loading and exporting vectors."""
