"""Report what the evidence did, and describe the clusters."""

from ._cluster_report import ClusterReport
from ._description import describe_clusters
from ._evidence_report import build_evidence_report
from ._training_summary import (
    is_training_data,
    restore_evidence,
    summarize_evidence,
    summarize_training_rows,
)

__all__ = [
    "ClusterReport",
    "build_evidence_report",
    "describe_clusters",
    "is_training_data",
    "restore_evidence",
    "summarize_evidence",
    "summarize_training_rows",
]
