"""The output directory of a command: its manifest, its lock, and the publishing of its files."""
