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


def compute_code_hash(directories):
    """Hash the Python files under `directories` and the dependencies' versions."""
    digest = hashlib.sha256(describe_dependencies().encode())
    for directory in directories:
        for path in sorted(directory.rglob("*.py")):
            digest.update(path.relative_to(directory).as_posix().encode())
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

    def __init__(self, name, *, fresh=False):
        self.path = get_output_directory() / f"{name}.jsonl"
        if fresh or not self.path.exists():
            self.path.write_text("")
        self.rows = [json.loads(line) for line in self.path.read_text().splitlines()]
        print(f"code {self.path.parent.name}, {describe_dependencies()}")

    def has(self, **key):
        return any(key.items() <= row.items() for row in self.rows)

    def add(self, **row):
        line = json.dumps(row, default=lambda number: number.item())
        self.rows.append(json.loads(line))
        with self.path.open("a") as file:
            print(line, file=file)
        print(line, flush=True)

    def to_frame(self):
        return pd.DataFrame(self.rows)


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
