"""Ranking items for a history."""
