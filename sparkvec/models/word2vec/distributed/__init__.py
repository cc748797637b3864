"""Training several replicas, and merging their updates through files."""
