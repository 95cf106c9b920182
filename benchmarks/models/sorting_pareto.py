"""Score bubble sort on a budget against merge sort with votes, under noise."""

from functools import partial

from sklearn_evitram.models import bubble_sort, merge_sort, sorting_capacity

from ..common import Results, format_mean_std, make_parser


def iter_algorithms(n_items):
    for name, share in [("n/2", 0.5), ("n", 1), ("2n", 2), ("3n", 3)]:
        n_passes = int(share * n_items)
        yield f"bubble, {name} passes", partial(bubble_sort, n_passes=n_passes)
    # Further votes that spend about as many comparisons as n or 3n passes do.
    matched = {16: (15,), 50: (11, 33)}[n_items]
    for n_votes in (1, 3, 5, 7, *matched):
        yield f"merge, {n_votes:2} votes", partial(merge_sort, n_votes=n_votes)


def main():
    args = make_parser(__doc__).parse_args()
    results = Results("sorting_pareto", fresh=args.fresh)
    for n_items in (16, 50):
        for name, sort in iter_algorithms(n_items):
            for noise in (0.1, 0.2, 0.3, 0.4):
                for seed in range(args.seeds):
                    key = {"n_items": n_items, "noise": noise, "random_state": seed}
                    if not results.has(**key, algorithm=name):
                        found = sorting_capacity(sort, **key)
                        results.add(**key, algorithm=name, **found._asdict())
    groups = results.to_frame().groupby(["n_items", "algorithm", "noise"])
    print(groups.capacity.agg(format_mean_std).unstack().to_string())
    for measure in ("n_comparisons", "bits_per_comparison", "error"):
        print(measure, groups[measure].mean().unstack().round(3).to_string(), sep="\n")
