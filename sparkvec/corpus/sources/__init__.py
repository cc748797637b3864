"""What a corpus may be: files, pipes, Python data or tables."""
