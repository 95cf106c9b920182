"""CPU seconds and peak memory of every public call, at a usual size and ten times it.

Each subpackage's `calls.py` has a dict CALLS. An entry takes the scale and returns a
description of the input size, our call, the baseline's name and the baseline's call.
"""

import ctypes
import os
import time
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_limits

from .common import Results, get_peak_megabytes, make_parser

GROUPS = ["transfer", "relevance", "capacity", "models"]
# Short calls are repeated for this long, well above the clock's resolution.
MIN_SECONDS = 0.2


def get_cpu_seconds():
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure_call(call):
    """Return the CPU seconds per call and the increase of peak memory in megabytes."""
    ctypes.CDLL(None).malloc_trim(0)  # Freed memory would mask the call's allocations.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    initial_megabytes, start, call_count = get_peak_megabytes(), get_cpu_seconds(), 0
    while (seconds := get_cpu_seconds() - start) < MIN_SECONDS:
        call()
        call_count += 1
    return seconds / call_count, get_peak_megabytes() - initial_megabytes


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--groups", nargs="+", default=GROUPS, choices=GROUPS)
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--match", default="", help="substring of the call names")
    args = parser.parse_args()
    results = Results("calls", fresh=args.fresh)
    for group in args.groups:
        for name, build in import_module(f"benchmarks.{group}.calls").CALLS.items():
            is_warm = False
            for scale in args.scales if args.match in name else []:
                if results.has(group=group, call=name, scale=scale):
                    continue
                with threadpool_limits(1):
                    size, call, baseline_name, baseline_call = build(scale)
                    if not is_warm:  # Excludes imports and compilation on both sides.
                        call(), baseline_call()
                        is_warm = True
                    row = {"group": group, "call": name, "scale": scale, "size": size}
                    row["seconds"], row["MB"] = measure_call(call)
                    row["baseline"] = baseline_name
                    row["its seconds"], row["its MB"] = measure_call(baseline_call)
                results.add(**row)
    print(results.to_frame().to_string(index=False, float_format="{:.3g}".format))
