"""What the clusterer's tasks and their baselines have in common."""

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.preprocessing import scale

ROUND_COUNT = 5
SEGMENT_COUNT = 6
# The key of the relation "coarse", and of the other relations, in the task "natural".
COARSE, OTHER = "coarse", "crossed or batch"


def encode_features(X):
    """Return standardized numbers, with 0 where missing, and one-hot categories."""
    if isinstance(X, np.ndarray):
        return X.astype(np.float64)
    numeric = X.select_dtypes(["number", "bool"]).columns
    blocks = [pd.get_dummies(X[name]) for name in X.columns.drop(numeric)]
    if len(numeric):
        blocks.insert(0, np.nan_to_num(scale(X[numeric].astype(np.float64))))
    return np.hstack(blocks, dtype=np.float64)


def compute_round_size(data_set):
    """Return the rows per round; all rounds together label five rows per class."""
    budget = min(max(5 * data_set.n_classes, 30), len(data_set.y) // 4)
    return budget // ROUND_COUNT


def compute_ari_gain(y, before, after):
    return adjusted_rand_score(y, after) - adjusted_rand_score(y, before)


def summarize_gains(data_set, gains):
    """Average the `gains` of the evidence columns by their relation to the classes."""
    gains = pd.Series(gains, dtype=float)
    is_coarse = pd.Series(data_set.relations)[gains.index] == "coarse"
    return {COARSE: gains[is_coarse].mean(), OTHER: gains[~is_coarse].mean()}


def compute_segment_auc(y, segments):
    """Rank the odd rows by the mean outcome of the even rows in their segment."""
    rates = pd.Series(y[::2]).groupby(segments[::2]).mean()
    return roc_auc_score(y[1::2], pd.Series(segments[1::2]).map(rates).fillna(y.mean()))
