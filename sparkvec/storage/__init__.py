"""Paths on any file system, and files of named arrays."""
