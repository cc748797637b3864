"""From the input data to a vocabulary and an encoded corpus."""
