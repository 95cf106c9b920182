"""Score the clusterer and its baselines on the corpus, for each TASK."""

import sys
import warnings
from functools import partial
from itertools import product
from pathlib import Path

from .. import common
from . import sets
from .tasks import TASKS

# The baselines' results are reused until one of these files or a dependency changes.
BASELINE_SOURCES = [
    Path(__file__).parents[1] / name
    for name in (
        "corpus/baselines.py",
        "corpus/measures.py",
        "corpus/sets.py",
        "transfer/baselines.py",
    )
]
# A smaller difference on one data set is a tie.
TIE_TOLERANCE = 0.01


def score_set(task_name, is_baseline, data_dir, name, seed):
    task, data_set = TASKS[task_name], sets.load_set(name, data_dir)
    if not task.is_applicable(data_set):
        return []
    score = task.score_baselines if is_baseline else task.score
    with warnings.catch_warnings(action="ignore"):
        return [{"kind": data_set.kind} | score(data_set, seed)]


def format_task(ours, baselines, *, details=False):
    """Tabulate two frames with the columns set, seed, kind and then the scores."""
    keys = ["kind", "set", "seed"]
    ours, baselines = ours.set_index(keys), baselines.set_index(keys)
    scores = ours.join(baselines)
    by_set = scores.groupby(["kind", "set"]).mean()
    table = by_set.groupby("kind").mean().map("{:.3f}".format)
    table.loc["worst set"] = by_set.min().map("{:.3f}".format)
    table.loc["mean"] = scores.groupby("seed").mean().agg(common.format_mean_std)
    # A column named "BASELINE: PART" covers a part of the task only.
    best = by_set[[name for name in baselines if ":" not in name]].mean().idxmax()
    margins = (by_set.iloc[:, 0] - by_set[best]).droplevel("kind").sort_values()
    losses, wins = margins[margins < -TIE_TOLERANCE], margins[margins > TIE_TOLERANCE]
    lines = [
        by_set.round(3).to_string() if details else "",
        table.T.to_string(),
        f"Against {best} on {len(margins)} sets: {len(wins)} wins, {len(losses)} "
        f"losses, {len(margins) - len(wins) - len(losses)} ties.",
        ", ".join(f"{name} {margin:+.3f}" for name, margin in losses.items()),
    ]
    return "\n".join(filter(None, lines))


def run_task(task_name, args):
    collection = "outcomes" if task_name == "outcomes" else args.collection
    names = sets.list_sets(args.data_dir, [collection])
    names = [name for name in names if name in (args.sets or names)]
    if not names:
        sys.exit(
            f"Found no set of the collection {collection!r} for --data-dir "
            f"{args.data_dir} and --sets {args.sets}; see doc/benchmarks/index.rst."
        )
    baseline_directory = common.RESULTS / common.compute_code_hash(BASELINE_SOURCES)
    frames = [
        common.compute_rows(
            common.Results(f"corpus_{task_name}", directory, fresh=args.fresh),
            partial(score_set, task_name, directory is not None, args.data_dir),
            [(name, seed) for seed, name in product(range(args.seeds), names)],
            args.jobs,
        )
        for directory in (None, baseline_directory)
    ]
    if frames[0].empty:
        return "The task applies to none of the sets."
    return format_task(*frames, details=args.details)


def main():
    parser = common.make_parser(__doc__)
    parser.add_argument("tasks", nargs="*", choices=list(TASKS))
    parser.add_argument("--collection", choices=sets.COLLECTIONS, default="corpus")
    parser.add_argument("--sets", nargs="+", help="run only these sets")
    parser.add_argument("--jobs", type=int, default=1, help="number of processes")
    parser.add_argument("--details", action="store_true", help="print each set")
    args = parser.parse_args()
    for task_name in args.tasks or TASKS:
        print(f"\n{task_name}\n{run_task(task_name, args)}", flush=True)
