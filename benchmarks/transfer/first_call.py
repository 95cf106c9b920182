"""Wall-clock seconds of a new process that imports a library and clusters digits."""

import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

from ..common import make_parser

SETUP = "from sklearn.datasets import load_digits; X = load_digits().data.astype('f4')"
PROGRAMS = {
    "ours": "import sklearn_evitram as s; s.EvidenceTransferClusterer(10).fit(X)",
    "EVoC": "import evoc; evoc.EVoC().fit(X)",
}


def time_process(program, cache_directory):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", f"{SETUP}; {program}"],
        env=os.environ | {"NUMBA_CACHE_DIR": cache_directory},
        check=True,
    )
    return time.perf_counter() - start


def main():
    make_parser(__doc__).parse_args()
    for name, program in PROGRAMS.items():
        with TemporaryDirectory() as directory:
            first, later = (time_process(program, directory) for _ in range(2))
        print(f"{name}: {first:.1f} s with numba's cache empty, {later:.1f} s later")
