"""The evaluation report: figures, findings and one self-contained page."""

from sparkvec.report.runner import evaluate

__all__ = ["evaluate"]
