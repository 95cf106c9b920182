"""Peak memory and CPU time for a generated table of 1,000,000 rows and 30 columns."""

import numpy as np
import pandas as pd

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.metrics import clustering_accuracy

from ..common import get_peak_megabytes, make_parser, time_call

CLUSTER_COUNT = 8
CATEGORY_COUNTS = [3, 4, 5, 8, 12, 20, 50, 200, 100_000]


def make_table(row_count, rng):
    """Return 18 numbers with 2% missing, 9 categories, a flag, a date and an ID."""
    y = rng.integers(CLUSTER_COUNT, size=row_count)
    columns = {}
    for index in range(18):
        values = rng.normal(rng.normal(size=CLUSTER_COUNT)[y]) * 10 ** (index % 5)
        values[rng.random(row_count) < 0.02] = np.nan
        columns[f"number_{index}"] = values
    for count in CATEGORY_COUNTS:
        names = np.array([f"value {code}" for code in range(count)], dtype=object)
        is_informative = rng.random(row_count) < 0.5
        codes = np.where(is_informative, y % count, rng.integers(count, size=row_count))
        columns[f"category_{count}"] = names[codes]
    seconds = rng.integers(10**8, size=row_count)
    columns["date"] = np.datetime64("2020-01-01", "s") + seconds
    columns |= {"flag": y % 2 == 0, "id": np.arange(row_count)}
    return pd.DataFrame(columns, copy=False), y


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    table, y = make_table(parser.parse_args().rows, np.random.default_rng(0))
    print(f"table {table.shape}: peak {get_peak_megabytes():.0f} MB")
    model = EvidenceTransferClusterer(CLUSTER_COUNT, random_state=0)
    labels, seconds = time_call(model.fit_predict, table)
    print(f"fit: {seconds:.0f} s, peak {get_peak_megabytes():.0f} MB")
    print(f"accuracy {clustering_accuracy(y, labels):.3f}")
    _, seconds = time_call(model.describe_clusters, table)
    print(f"describe_clusters: {seconds:.0f} s, peak {get_peak_megabytes():.0f} MB")
