"""Detecting collocations, and joining their words."""
