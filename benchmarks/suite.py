"""Loaders for the clustering suite and for the sets with natural evidence.

`python -m benchmarks prepare_data` builds the directory that `--data-dir` names.
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.preprocessing import scale

from .common import Results, format_seed_table, make_parser

SUITE = [
    "digits",
    "mice_protein",
    "usps",
    "pendigits",
    "reuters",
    "newsgroups",
    "cifar10",
    "fashion_mnist",
    "mnist",
]
NATURAL_FILE_NAME = "natural_evidence.npz"
# The relation of each evidence column to the classes: it groups them ("coarse"),
# subdivides them ("nested"), is a technical effect ("batch"), or none ("crossed").
NATURAL_SETS = {
    "pbmc_chemistry": {"chemistry": "batch", "lineage": "coarse"},
    "pbmc_kang": {"stimulation": "batch"},
    "cellbench": {"batch": "batch"},
    "rna_mixture": {"protocol": "batch", "rna_amount": "crossed"},
    "penguins": {"island": "crossed", "sex": "crossed", "year": "crossed"},
    "anuran": {"family": "coarse", "recording": "nested"},
    "clinc150": {"domain": "coarse"},
    "hwu64": {"scenario": "coarse"},
    "reuters21578": {"place": "crossed"},
}


@dataclass
class Problem:
    """Rows, true classes for scoring, and evidence codes (-1 is unknown)."""

    X: np.ndarray
    y: np.ndarray
    sources: np.ndarray
    n_coarse: int = 1
    source_names: list[str] | None = None

    @property
    def coarse(self):
        """The leading columns of `sources`: the suite's coarse evidence."""
        return self.sources[:, : self.n_coarse]

    @property
    def evidence(self):
        """All sources as a DataFrame with named columns."""
        return pd.DataFrame(self.sources, columns=self.source_names)

    @property
    def n_classes(self):
        return len(np.unique(self.y))


def get_data_path(data_dir, file_name):
    """Return the path of a prepared file, or exit with the command that builds it."""
    if data_dir is None or not (data_dir / file_name).exists():
        sys.exit(
            f"{file_name} is not in --data-dir ({data_dir}). Build the directory with "
            "`python -m benchmarks prepare_data --data-dir DIRECTORY`."
        )
    return data_dir / file_name


def list_available(data_dir):
    """Return the suite's sets that are bundled or present in `data_dir`."""
    return [
        name
        for name in SUITE
        if name == "digits" or (data_dir and (data_dir / f"{name}.npz").exists())
    ]


def list_natural_sets(data_dir):
    """Return the natural sets that are present in `data_dir`."""
    if data_dir is None or not (data_dir / NATURAL_FILE_NAME).exists():
        return []
    with np.load(data_dir / NATURAL_FILE_NAME) as file:
        return [name for name in NATURAL_SETS if f"{name}/X" in file]


def load(name, data_dir=None):
    """Load one set of SUITE or of NATURAL_SETS."""
    if name == "digits":
        return make_modulo_problem(*load_digits(return_X_y=True))
    if name in NATURAL_SETS:
        columns = list(NATURAL_SETS[name])
        with np.load(get_data_path(data_dir, NATURAL_FILE_NAME)) as file:
            if f"{name}/X" not in file:
                sys.exit(f"{NATURAL_FILE_NAME} has only {list_natural_sets(data_dir)}.")
            X, y = file[f"{name}/X"].astype(np.float32), file[f"{name}/y"]
            sources = np.column_stack([file[f"{name}/evidence/{c}"] for c in columns])
        return Problem(X, y, sources, source_names=columns)
    with np.load(get_data_path(data_dir, f"{name}.npz")) as file:
        X, y, sources = file["X"], file["y"], file["evidence"]
        columns = file["evidence_names"].tolist()
    if name == "mice_protein":
        X = np.nan_to_num(scale(X.astype(np.float64)))
    n_coarse = 2 if name == "mice_protein" else 1
    return Problem(X.astype(np.float32), y, sources, n_coarse, columns)


def make_modulo_problem(X, y):
    sources = np.column_stack([y % 3, y % 4])
    return Problem(X.astype(np.float32), y, sources, 1, ["y mod 3", "y mod 4"])


def run(name, description, measure, sets=None):
    """Parse the command line and tabulate `measure(problem, seed)` over `sets`."""
    parser = make_parser(description)
    parser.add_argument("--sets", nargs="+", choices=[*SUITE, *NATURAL_SETS])
    args = parser.parse_args()
    sets = args.sets or sets or list_available(args.data_dir)
    results = Results(name, fresh=args.fresh)
    for seed in range(args.seeds):
        for data_set in sets:
            if not results.has(set=data_set, seed=seed):
                row = measure(load(data_set, args.data_dir), seed)
                results.add(set=data_set, seed=seed, **row)
    frame = results.to_frame()
    print(format_seed_table(frame[frame["set"].isin(sets) & (frame.seed < args.seeds)]))
