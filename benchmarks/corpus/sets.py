"""Load the development sets: the corpus, the suite and the natural sets.

The corpus is in `--data-dir` if that holds an `index.csv`, and otherwise in
`../corpus/data` relative to it. `sets.csv` gives each set's source and credit.
"""

import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from sklearn_evitram._utils.arrays import sample_rows

from .. import suite

COLLECTIONS = ("corpus", "suite", "natural")
EVIDENCE_PREFIX = "evidence:"


@dataclass
class DataSet:
    """Rows, true classes as codes, and the evidence that came with the data."""

    name: str
    # "matrix", or for a DataFrame "numeric", "categorical", "mixed" or "outcome".
    kind: str
    X: np.ndarray | pd.DataFrame
    y: np.ndarray
    evidence: pd.DataFrame
    # The relation of each column to the classes; see `suite.NATURAL_SETS`.
    relations: dict[str, str]
    n_classes: int = field(init=False)

    def __post_init__(self):
        self.y = np.unique(self.y, return_inverse=True)[1]
        self.n_classes = int(self.y.max()) + 1

    def sample(self, max_row_count, seed=0):
        """Return the set with at most `max_row_count` random rows."""
        if len(self.y) <= max_row_count:
            return self
        rows = sample_rows(len(self.y), max_row_count, seed=seed)
        X = self.X[rows] if self.kind == "matrix" else self.X.iloc[rows]
        return replace(self, X=X, y=self.y[rows], evidence=self.evidence.iloc[rows])


def get_corpus_directory(data_dir):
    if data_dir is None:
        sys.exit("The corpus needs --data-dir; see doc/benchmarks/index.rst.")
    if (Path(data_dir) / "index.csv").exists():
        return Path(data_dir)
    return Path(data_dir).resolve().parent / "corpus" / "data"


def read_index(directory):
    """Return the directory's own `index.csv`, or else the project's list of sets."""
    path = directory / "index.csv"
    path = path if path.exists() else Path(__file__).with_name("sets.csv")
    return pd.read_csv(path, index_col="name", keep_default_na=False)


def list_sets(data_dir, collections=COLLECTIONS):
    """Return the names of the sets that are present; "outcomes" is a collection too."""

    def list_files(pattern):
        paths = get_corpus_directory(data_dir).glob(pattern)
        return sorted(path.name.partition(".")[0] for path in paths)

    listers = {
        "corpus": lambda: list_files("*.npz") + list_files("*.csv.xz"),
        "outcomes": lambda: list_files("outcomes/*.csv.xz"),
        "suite": lambda: suite.list_available(data_dir),
        "natural": lambda: suite.list_natural_sets(data_dir),
    }
    return [name for collection in collections for name in listers[collection]()]


def load_set(name, data_dir):
    """Load one set of any collection."""
    if name in suite.SUITE or name in suite.NATURAL_SETS:
        problem = suite.load(name, data_dir)
        evidence = problem.evidence
        relations = suite.NATURAL_SETS.get(name) or dict.fromkeys(evidence, "coarse")
        return DataSet(name, "matrix", problem.X, problem.y, evidence, relations)
    directory = get_corpus_directory(data_dir)
    if (path := directory / "outcomes" / f"{name}.csv.xz").exists():
        return DataSet(name, "outcome", *read_table(path), {})
    entry = read_index(directory).loc[name]
    pairs = [pair.strip().split("=") for pair in entry.evidence.split(";") if pair]
    if entry.kind != "matrix":
        arrays = read_table(directory / f"{name}.csv.xz")
        return DataSet(name, entry.kind, *arrays, dict(pairs))
    with np.load(directory / f"{name}.npz") as file:
        X, y = file["X"].astype(np.float32), file["y"]
        evidence = pd.DataFrame(
            file.get("evidence"), range(len(y)), file.get("evidence_names")
        )
    return DataSet(name, entry.kind, X, y, evidence, dict(pairs))


def read_table(path):
    """Return X, y and the evidence of a CSV file."""
    table = pd.read_csv(path)
    columns = [name for name in table if name.startswith(EVIDENCE_PREFIX)]
    evidence = table[columns].rename(columns=lambda name: name[len(EVIDENCE_PREFIX) :])
    return table.drop(columns=["y", *columns]), table["y"].to_numpy(), evidence


def iter_development_sets(data_dir, collections=COLLECTIONS):
    """Yield each DataSet of `collections` that is present."""
    for name in list_sets(data_dir, collections):
        yield load_set(name, data_dir)


# The evidence of the tasks. It is drawn once, so that seeds vary only the fits.


def draw_groups(data_set, seed=0):
    """Return each row's group, in a random split into sqrt(n_classes) groups."""
    group_count = max(round(np.sqrt(data_set.n_classes)), 2)
    ranks = np.random.default_rng(seed).permutation(data_set.n_classes)
    return ranks[data_set.y] % group_count


def draw_labeled_mask(data_set, seed=0):
    """Select a tenth of the rows, and two more of each class."""
    rng = np.random.default_rng(seed)
    mask = rng.random(len(data_set.y)) < 0.1
    for label in range(data_set.n_classes):
        (members,) = np.nonzero(data_set.y == label)
        mask[rng.permutation(members)[:2]] = True
    return mask


def draw_discovery_masks(data_set, seed=0):
    """Return a fifth of the rows of half the classes, and all rows of the others."""
    rng = np.random.default_rng(seed)
    ranks = rng.permutation(data_set.n_classes)[data_set.y]
    is_visible = ranks < data_set.n_classes // 2
    return is_visible & (rng.random(len(ranks)) < 0.2), ~is_visible
