"""Neighbours and recommendations for many queries, on any backend."""
