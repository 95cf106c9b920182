"""Time role mining and NMF on each whole HP matrix."""

import warnings

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning

from sklearn_evitram import MultiAssignmentClustering

from ..common import make_parser, time_call

SIZES = (5, 20, 40)


def main():
    args = make_parser(__doc__).parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    MultiAssignmentClustering(2).fit(np.eye(3))  # Loads the compiled loops.
    rows = []
    for name, X in np.load(args.data_dir / "role_mining.npz").items():
        X = sparse.csr_array(X, dtype=np.float32)
        for size in SIZES:
            for seed in range(args.seeds):
                ours, nmf = (
                    time_call(model(size, random_state=seed).fit, X)[1]
                    for model in (MultiAssignmentClustering, NMF)
                )
                rows.append({"matrix": name, "size": size, "ours": ours, "NMF": nmf})
    table = pd.DataFrame(rows).groupby(["matrix", "size"]).median()
    print(table.assign(ratio=table.ours / table.NMF).unstack().round(3).to_string())
