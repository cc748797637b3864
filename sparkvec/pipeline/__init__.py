"""Requests, the stages that they need, and experiments."""
