"""Build the data directory from public sources.

Sets that the directory already holds are skipped, so a failed run can be repeated.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np

from .data import natural_sets, suite_sets, tables
from .suite import NATURAL_FILE_NAME, list_natural_sets

# The file name and the builder of each set.
BUILDERS = {
    **{
        name: (f"{name}.npz", partial(suite_sets.build_digits_set, name))
        for name in suite_sets.OPENML_IDS
    },
    "mice_protein": ("mice_protein.npz", suite_sets.build_mice_protein),
    "reuters": ("reuters.npz", suite_sets.build_reuters),
    "newsgroups": ("newsgroups.npz", suite_sets.build_newsgroups),
    "cifar10": ("cifar10.npz", suite_sets.build_cifar10),
    "penguins": (NATURAL_FILE_NAME, natural_sets.build_penguins),
    "anuran": (NATURAL_FILE_NAME, natural_sets.build_anuran),
    "clinc150": (NATURAL_FILE_NAME, natural_sets.build_clinc150),
    "hwu64": (NATURAL_FILE_NAME, natural_sets.build_hwu64),
    "reuters21578": (NATURAL_FILE_NAME, natural_sets.build_reuters21578),
    "penguins_table": ("penguins.csv.xz", tables.build_penguins_table),
    "clinc150_table": ("clinc150.csv.xz", tables.build_clinc150_table),
    "reuters21578_table": ("reuters21578.jsonl.xz", tables.build_reuters21578_table),
    "football": ("football.csv.xz", tables.build_football_table),
    "clustering_battery": ("clustering_battery.npz", tables.build_clustering_battery),
}


def write_file(path, content):
    """Write a table, or add arrays to an archive; an interruption leaves no file."""
    partial_path = path.with_name(f"partial-{path.name}")
    if path.suffix == ".npz":
        if path.exists():
            with np.load(path) as file:
                content = {**file, **content}
        np.savez_compressed(partial_path, allow_pickle=False, **content)
    elif ".jsonl" in path.suffixes:
        content.to_json(partial_path, orient="records", lines=True)
    else:
        content.to_csv(partial_path, index=False)
    partial_path.replace(path)


def prepare_sets(data_dir, names):
    """Build the missing sets among `names`, and return the names that failed."""
    data_dir.mkdir(parents=True, exist_ok=True)
    failed_names = []
    for name in names:
        file_name, build = BUILDERS[name]
        path, is_natural = data_dir / file_name, file_name == NATURAL_FILE_NAME
        if name in list_natural_sets(data_dir) if is_natural else path.exists():
            print(f"{name}: present")
            continue
        try:
            write_file(path, build())
        except (OSError, ImportError) as error:
            print(f"{name}: failed: {error}", file=sys.stderr)
            failed_names.append(name)
        else:
            print(f"{name}: written to {path}", flush=True)
    return failed_names


def main():
    parser = argparse.ArgumentParser(sys.argv[0], description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=BUILDERS, choices=BUILDERS)
    args = parser.parse_args()
    if failed_names := prepare_sets(args.data_dir, args.sets):
        sys.exit(f"Not built: {', '.join(failed_names)}.")
