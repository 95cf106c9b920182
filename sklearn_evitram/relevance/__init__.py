"""The information that features hold on labels, and the effect of evidence on it.

Names outside `__all__` are the internal interface for the displays.
"""

from .._persistence import register_public_classes
from ._coherence import CoherenceScorer
from ._encoders import encode_before_and_after as encode_before_and_after
from ._encoders import transform_to_clusterer as transform_to_clusterer
from ._measure import get_score_unit as get_score_unit
from ._scorer import RelevanceScorer
from ._scorer import score_before_and_after as score_before_and_after
from ._tradeoff import DEFAULT_EVIDENCE_WEIGHTS as DEFAULT_EVIDENCE_WEIGHTS
from ._tradeoff import tradeoff_curve

__all__ = ["CoherenceScorer", "RelevanceScorer", "tradeoff_curve"]

register_public_classes(__name__)
