import re
from pathlib import Path

import sklearn_evitram
from sklearn_evitram._utils.compilation import compile_kernel


def test_kernel_runs_without_a_cache_directory():
    # As in a read-only install, numba finds no place to cache a function without file.
    namespace = {}
    exec("def add_one(value): return value + 1", namespace)
    kernel = compile_kernel(namespace["add_one"])
    assert kernel(1) == 2
    assert kernel.stats.cache_path is None


def test_kernel_is_cached_if_possible():
    assert compile_kernel(lambda value: value).stats.cache_path


def test_only_the_shared_decorator_imports_numba():
    paths = Path(sklearn_evitram.__file__).parent.rglob("*.py")
    pattern = re.compile(r"^\s*(from|import) numba", re.MULTILINE)
    importers = [path.name for path in paths if pattern.search(path.read_text("utf-8"))]
    assert importers == ["compilation.py"]
