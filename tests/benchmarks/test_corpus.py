from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

from benchmarks import common, fit_constants
from benchmarks.__main__ import run_benchmark
from benchmarks.corpus import measures, sets
from benchmarks.corpus.__main__ import format_task


@pytest.fixture
def data_dir(tmp_path):
    """Return a --data-dir whose sibling holds two sets of the project's list."""
    directory = tmp_path / "corpus" / "data"
    directory.mkdir(parents=True)
    X, y = make_blobs(120, n_features=3, centers=4, cluster_std=0.3, random_state=1)
    np.savez(directory / "yale.npz", X=X, y=y + 5)
    table = pd.DataFrame(X).assign(
        y=y, **{"evidence:sp": y // 2, "evidence:sex": y % 2}
    )
    table.to_csv(directory / "crabs.csv.xz", index=False)
    return tmp_path / "data"


def test_iter_development_sets(data_dir):
    yale, crabs, digits = sets.iter_development_sets(data_dir)
    assert (yale.name, yale.X.shape, yale.n_classes) == ("yale", (120, 3), 4)
    assert crabs.X.shape == (120, 3)
    assert crabs.relations == {"sp": "coarse", "sex": "coarse"}
    sample = crabs.sample(50)
    np.testing.assert_array_equal(sample.evidence["sp"], sample.y // 2)
    assert digits.n_classes == 10


def test_corpus_benchmark_scores_separated_blobs(data_dir, monkeypatch, capsys):
    monkeypatch.setattr(common, "RESULTS", data_dir)
    monkeypatch.setattr(common, "get_output_directory", lambda: data_dir)
    monkeypatch.setattr("sys.argv", [])
    run_benchmark(["corpus", "natural", "--data-dir", str(data_dir), "--seeds", "1"])
    assert "on 1 sets: 0 wins, 0 losses, 1 ties" in capsys.readouterr().out


def test_compute_rows_resumes(tmp_path):
    calls = []

    def measure(name, seed):
        calls.append((name, seed))
        return [{"score": seed}] * len(name)

    for keys in ([("a", 0), ("", 0)], [("", 0), ("bb", 1), ("a", 0)]):
        frame = common.compute_rows(common.Results("x", tmp_path), measure, keys)
    assert calls == [("a", 0), ("", 0), ("bb", 1)]
    assert frame.to_numpy().tolist() == [["bb", 1, 1], ["bb", 1, 1], ["a", 0, 0]]


def test_format_task_compares_with_baseline_of_best_mean():
    keys = pd.DataFrame({"set": list("abc"), "seed": 0, "kind": "matrix"})
    baselines = keys.assign(weak=[0.9, 0, 0], strong=0.5)
    text = format_task(keys.assign(ARI=[0.7, 0.505, 0.2]), baselines)
    assert text.endswith("strong on 3 sets: 1 wins, 1 losses, 1 ties.\nc -0.300")


def test_encode_features():
    X = pd.DataFrame({"size": [1, 3, None], "color": ["red", None, "blue"]})
    expected = [[-1, 0, 1], [1, 0, 0], [0, 1, 0]]
    np.testing.assert_allclose(measures.encode_features(X), expected)


def test_cross_validate_leaves_out_whole_sets():
    group = SimpleNamespace(
        fit_constants=lambda cases: {"mean": cases["x"].mean()},
        score_cases=lambda constants, cases: cases[["x"]] - constants["mean"],
    )
    cases = pd.DataFrame({"set": list("abab"), "x": [1.0, 10.0, 3.0, 20.0]})
    assert fit_constants.cross_validate(group, cases)["x"].tolist() == [-14, 8, -12, 18]


def test_write_constants_keeps_other_groups(tmp_path):
    path, namespace = tmp_path / "_constants.py", {}
    for name, value in [("b", np.array([1 / 3, 2])), ("a", 1), ("a", {"x": np.pi})]:
        fit_constants.write_constants(
            path, name, fit_constants.to_literal({"v": value})
        )
    exec(path.read_text(), namespace)
    assert namespace["A"] == {"v": {"x": 3.142}}
    assert namespace["B"] == {"v": [0.3333, 2]}
