"""Checks of every estimator, and of the import structure of the package."""

import ast
import inspect
import pickle
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.utils import estimator_checks, estimator_html_repr

import sklearn_evitram as evitram
from sklearn_evitram._utils.validation import import_optional

# The checks fit noise, on which the estimators warn that there is no structure.
pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning:sklearn", "ignore::sklearn.exceptions.FitFailedWarning"
)

ESTIMATORS = [
    evitram.EvidenceTransferClusterer(),
    evitram.RelevanceScorer(),
    evitram.RelevanceScorer("f_test"),
    evitram.ApproximationCapacitySelector(
        KMeans(), {"n_clusters": [1, 2, 3, 4]}, n_splits=2
    ),
    evitram.PairwiseClustering(),
    evitram.NormalizedCut(),
    evitram.CorrelationClustering(),
    evitram.DeterministicAnnealing(),
    evitram.MultiAssignmentClustering(2, binarize=0.5, n_rounds=1),
]
SPARSE_CHECKS = ["check_estimator_sparse_array", "check_estimator_sparse_matrix"]
SOURCE = Path(evitram.__file__).parent
MODULES = ["capacity", "datasets", "metrics", "models", "nn", "plotting"]
MODULES += ["relevance", "transfer"]
# A layer imports only the layers after it.
LAYERS = ["plotting", "metrics", "datasets", "models", "relevance", "transfer"]
LAYERS += ["capacity", "tables", "nn", "_utils", "_constants", "_persistence"]
PUBLIC = {
    name: getattr(module, name)
    for module in (import_module(f"sklearn_evitram.{name}") for name in MODULES)
    for name in module.__all__
}


def get_expected_failures(estimator):
    if not isinstance(estimator, evitram.EvidenceTransferClusterer):
        return {}
    reason = "It requires a predict_proba whose width does not depend on the data."
    return dict.fromkeys(SPARSE_CHECKS, reason)


@estimator_checks.parametrize_with_checks(
    ESTIMATORS, expected_failed_checks=get_expected_failures
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", SPARSE_CHECKS)
def test_sparse_checks_with_fixed_cluster_count(name):
    estimator = evitram.EvidenceTransferClusterer(2)
    getattr(estimator_checks, name)(type(estimator).__name__, estimator)


def test_every_estimator_is_checked():
    exported = {
        name for name in evitram.__all__ if hasattr(getattr(evitram, name), "fit")
    }
    checked = {type(estimator).__name__ for estimator in ESTIMATORS}
    # The ranker reads a table of names, to which the checks' data does not apply.
    assert exported - checked == {"ApproximateRanker"}


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_data_frame_conventions(estimator):
    estimator, name = clone(estimator), type(estimator).__name__
    if "max_steps" in estimator.get_params():
        estimator.set_params(max_steps=2)
    assert name in estimator_html_repr(estimator)
    estimator_checks.check_dataframe_column_names_consistency(name, estimator)
    if hasattr(estimator, "transform"):
        estimator_checks.check_transformer_get_feature_names_out(name, estimator)
        estimator_checks.check_transformer_get_feature_names_out_pandas(name, estimator)
        estimator_checks.check_set_output_transform_pandas(name, estimator)
        estimator_checks.check_set_output_transform_polars(name, estimator)


@pytest.mark.parametrize("name", PUBLIC)
def test_docstrings_match_signatures_and_have_examples(name):
    public = PUBLIC[name]
    assert ">>>" in public.__doc__
    methods = [
        inspect.unwrap(method)
        for key, method in inspect.getmembers(public, inspect.isroutine)
        if inspect.isclass(public) and key in vars(public) and not key.startswith("_")
    ]
    own_methods = [
        m for m in methods if getattr(m, "__module__", "").startswith("sklearn_ev")
    ]
    is_record = hasattr(public, "_fields")
    for function in own_methods if is_record else [public, *own_methods]:
        sections = NumpyDocString(inspect.getdoc(function))["Parameters"]
        documented = [n.strip("* ") for p in sections for n in p.name.split(",")]
        actual = [
            n
            for n in inspect.signature(function).parameters
            if n not in ("self", "cls")
        ]
        assert documented == actual, function


def iter_imports(path):
    """Yield the absolute dotted name of everything that a source file imports."""
    package = ".".join(path.relative_to(SOURCE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def find_import_violation(layer, name):
    """Return the rule that importing `name` from `layer` breaks, or None."""
    root, *parts = name.split(".")
    if root in ("torch", "skorch") and layer not in ("nn", "transfer"):
        return "only nn and transfer import torch"
    if root != "sklearn_evitram":
        private = {part for part in parts if part.startswith("_")}
        return "private API" if private - {"_safe_indexing"} else None
    target, *parts = parts
    if layer in (target, "__init__"):
        return None
    if LAYERS.index(target) < LAYERS.index(layer):
        return "import from a higher layer"
    is_private = any(part.startswith("_") for part in parts)
    if is_private or (len(parts) > 1 and target != "_utils"):
        return "import that bypasses __init__"
    return None


@pytest.mark.parametrize(
    ("layer", "name"),
    [
        ("capacity", "torch.nn"),
        ("models", "sklearn.utils._param_validation.Interval"),
        ("capacity", "sklearn_evitram.models.NormalizedCut"),
        ("plotting", "sklearn_evitram.relevance._measure.Measure"),
        ("plotting", "sklearn_evitram.models.roles.MultiAssignmentClustering"),
        ("transfer", "sklearn_evitram._utils.evidence._match_columns"),
    ],
)
def test_find_import_violation(layer, name):
    assert find_import_violation(layer, name)


def test_imports_follow_layer_order():
    violations = [
        f"{path.relative_to(SOURCE)}: {name}: {rule}"
        for path in sorted(SOURCE.rglob("*.py"))
        for name in iter_imports(path)
        for layer in [path.relative_to(SOURCE).parts[0].removesuffix(".py")]
        if (rule := find_import_violation(layer, name))
    ]
    assert not violations, "\n".join(violations)


def build_import_graph():
    """Map each module to the modules that it imports, also inside its functions."""
    paths = {
        ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts): path
        for path in SOURCE.rglob("*.py")
    }

    def find_module(name):
        parent = name.rpartition(".")[0]
        candidates = name, f"{name}.__init__", parent, f"{parent}.__init__"
        return next((each for each in candidates if each in paths), None)

    return {
        module: set(map(find_module, iter_imports(path))) - {None}
        for module, path in paths.items()
    }


def test_no_import_cycle():
    graph = build_import_graph()
    TopologicalSorter(graph).prepare()
    graph["sklearn_evitram.transfer.fit._run"].add(
        "sklearn_evitram.transfer._clusterer"
    )
    with pytest.raises(CycleError):
        TopologicalSorter(graph).prepare()


def test_packages_are_imported_through_init():
    violations = [
        f"{module} imports {target}"
        for module, targets in build_import_graph().items()
        for target in targets
        for package, _, name in [target.rpartition(".")]
        if name != "__init__"
        and package not in ("sklearn_evitram", "sklearn_evitram._utils")
        and package != module.rpartition(".")[0]
    ]
    assert not violations


@pytest.mark.parametrize("name", [n for n in PUBLIC if inspect.isclass(PUBLIC[n])])
def test_class_has_source_and_saves_its_public_path(name):
    cls = PUBLIC[name]
    assert f"class {name}" in inspect.getsource(cls)
    assert pickle.loads(pickle.dumps(cls)) is cls
    if hasattr(cls, "fit"):
        assert b"._" not in pickle.dumps(cls)


def test_selector_does_not_import_heavy_dependencies():
    program = """
import sys
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn_evitram import ApproximationCapacitySelector
X, _ = make_blobs(90, random_state=1)
ApproximationCapacitySelector(KMeans(), {"n_clusters": [2, 3, 4]}).fit(X).predict(X)
imported = {"torch", "skorch", "numba", "matplotlib", "dask"} & set(sys.modules)
assert not imported, imported
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_clusterer_imports_only_what_the_call_needs(tmp_path):
    X, _ = make_blobs(90, random_state=1)
    model = evitram.EvidenceTransferClusterer(3).fit(X)
    (tmp_path / "saved").write_bytes(pickle.dumps((model, X)))
    program = """
import pathlib, pickle, sys
model, X = pickle.loads(pathlib.Path("saved").read_bytes())
model.predict(X)
assert not (imported := {"skorch", "numba", "dask"} & set(sys.modules)), imported
model.fit(X)
assert not (imported := {"skorch", "matplotlib", "dask"} & set(sys.modules)), imported
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)


def test_import_optional_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'needs matplotlib.*"plot" extra'):
        import_optional("matplotlib.pyplot", extra="plot")
