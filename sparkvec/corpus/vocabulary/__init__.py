"""From the counts of partitions to one vocabulary."""
