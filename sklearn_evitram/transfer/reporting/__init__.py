"""Report what the evidence did, and describe the clusters."""

from ._description import describe_clusters, summarize_training_rows
from ._evidence_report import build_evidence_report

__all__ = ["build_evidence_report", "describe_clusters", "summarize_training_rows"]
