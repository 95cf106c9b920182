"""Run one benchmark: `python -m benchmarks NAME [OPTIONS]`.

A benchmark is a module of this package, or of a subpackage, that defines `main()`.
NAME is its dotted path without `__main__`, or its last component if that is unique.
"""

import ast
import sys
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parent


def find_benchmarks():
    """Map each benchmark's dotted name to its summary, without importing it."""
    summaries = {}
    patterns = ["*/__main__.py", "[a-z]*.py", "*/[a-z]*.py"]
    for path in (path for pattern in patterns for path in sorted(ROOT.glob(pattern))):
        module = ast.parse(path.read_text(encoding="utf-8"))
        if any(getattr(node, "name", None) == "main" for node in module.body):
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            name = name.removesuffix(".__main__")
            summaries[name] = (ast.get_docstring(module) or "").partition("\n")[0]
    return summaries


def resolve_name(name, names):
    """Return the one entry of `names` that `name` denotes."""
    if name in names:
        return name
    matches = [candidate for candidate in names if candidate.endswith(f".{name}")]
    if len(matches) != 1:
        sys.exit(f"NAME must be one of {', '.join(matches or names)}; got {name!r}.")
    return matches[0]


def run_benchmark(arguments):
    summaries = find_benchmarks()
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__)
        for name, summary in summaries.items():
            print(f"{name:<32}{summary}")
        return
    name = resolve_name(arguments[0], summaries)
    sys.argv = [f"python -m benchmarks {name}", *arguments[1:]]
    suffix = ".__main__" if (ROOT / name).is_dir() else ""
    import_module(f"{__package__}.{name}{suffix}").main()


if __name__ == "__main__":
    run_benchmark(sys.argv[1:])
