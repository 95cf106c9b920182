"""Command-line options, resumable results, timing and tables for every benchmark."""

import argparse
import hashlib
import json
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

import sklearn_evitram

RESULTS = Path(__file__).parent / "results"
SOURCE_DIRECTORIES = [Path(sklearn_evitram.__file__).parent, Path(__file__).parent]
DEPENDENCIES = ["scikit-learn", "torch", "numpy", "scipy"]


def make_parser(description):
    parser = argparse.ArgumentParser(sys.argv[0], description=description)
    parser.add_argument("--data-dir", type=Path, help="directory of prepared data")
    parser.add_argument("--seeds", type=int, default=3, help="number of seeds")
    parser.add_argument("--fresh", action="store_true", help="discard earlier results")
    return parser


def describe_dependencies():
    return ", ".join(f"{package} {version(package)}" for package in DEPENDENCIES)


def compute_code_hash(roots):
    """Hash the Python files in or under `roots`, and the dependencies' versions."""
    digest = hashlib.sha256(describe_dependencies().encode())
    for root in roots:
        for path in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
            digest.update(path.relative_to(root).as_posix().encode())
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


@cache
def get_output_directory():
    """Return the directory for the results and caches of this version of the code."""
    directory = RESULTS / compute_code_hash(SOURCE_DIRECTORIES)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


class Results:
    """Rows stored in `results/CODE_HASH/NAME.jsonl`, so that a stopped run resumes."""

    def __init__(self, name, directory=None, *, fresh=False):
        self.path = (directory or get_output_directory()) / f"{name}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if fresh or not self.path.exists():
            self.path.write_text("")
        self.rows = [json.loads(line) for line in self.path.read_text().splitlines()]
        print(
            f"code {self.path.parent.name}, {describe_dependencies()}", file=sys.stderr
        )

    def has(self, **key):
        return any(key.items() <= row.items() for row in self.rows)

    def add(self, **row):
        print(self.store(row), flush=True)

    def store(self, row):
        line = json.dumps(row, default=lambda value: value.tolist())
        self.rows.append(json.loads(line))
        with self.path.open("a") as file:
            print(line, file=file)
        return line

    def to_frame(self):
        return pd.DataFrame(self.rows)


def compute_rows(results, measure, keys, n_jobs=1):
    """Tabulate the lists of rows `measure(name, seed)` for the pairs in `keys`.

    Only the pairs that `results` lacks are computed.
    """
    pending = [key for key in keys if not results.has(set=key[0], seed=key[1])]
    outputs = Parallel(n_jobs, return_as="generator")(
        delayed(measure)(*key) for key in pending
    )
    for index, rows in enumerate(outputs):
        name, seed = pending[index]
        results.store({"set": name, "seed": seed, "rows": rows})
        print(f"{index + 1}/{len(pending)} {name}, seed {seed}", file=sys.stderr)
    stored = {(entry["set"], entry["seed"]): entry["rows"] for entry in results.rows}
    return pd.DataFrame(
        {"set": name, "seed": seed} | row
        for name, seed in keys
        for row in stored[name, seed]
    )


def time_call(function, *args, **kwargs):
    """Return the result of `function` and its CPU seconds."""
    start = time.process_time()
    result = function(*args, **kwargs)
    return result, time.process_time() - start


def get_peak_megabytes():
    """Return the peak resident memory of this process, on Linux."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1000


def run_in_subprocess(function, *args):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def format_mean_std(values):
    return f"{values.mean():.3f} ± {values.std(ddof=0):.3f}"


def format_seed_table(frame, by="set"):
    """Tabulate mean and deviation over seeds for each value of `by`, and overall."""
    table = frame.drop(columns="seed").groupby(by, sort=False).agg(format_mean_std)
    table.loc["mean"] = (
        frame.drop(columns=by).groupby("seed").mean().agg(format_mean_std)
    )
    return table.to_string()
