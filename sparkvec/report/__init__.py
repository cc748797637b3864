"""The evaluation report: figures, findings and one self-contained page."""
