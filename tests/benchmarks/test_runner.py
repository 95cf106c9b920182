import pandas as pd
import pytest

from benchmarks import common
from benchmarks.__main__ import find_benchmarks, resolve_name


def test_find_benchmarks_lists_only_modules_with_main():
    names = find_benchmarks()
    assert {"demo", "prepare_data", "relevance.tuning"} <= set(names)
    assert not {"common", "suite", "relevance.calls"} & set(names)


def test_resolve_name():
    names = ["speed", "a.speed", "a.scale", "b.scale", "b.peers"]
    assert resolve_name("speed", names) == "speed"
    assert resolve_name("peers", names) == "b.peers"
    with pytest.raises(SystemExit, match=r"one of a\.scale, b\.scale;"):
        resolve_name("scale", names)


def test_results_resume_only_with_same_sources(tmp_path, monkeypatch):
    monkeypatch.setattr(common, "RESULTS", tmp_path / "results")
    monkeypatch.setattr(common, "SOURCE_DIRECTORIES", [tmp_path])
    uncached = common.get_output_directory.__wrapped__
    monkeypatch.setattr(common, "get_output_directory", uncached)
    source = tmp_path / "module.py"
    source.write_text("x = 1")
    common.Results("name").add(seed=0, score=0.5)
    assert common.Results("name").has(seed=0)
    source.write_text("x = 2")
    assert not common.Results("name").has(seed=0)
    source.write_text("x = 1")
    assert common.Results("name").has(seed=0)
    assert not common.Results("name", fresh=True).has(seed=0)


def test_format_seed_table():
    frame = pd.DataFrame({"set": list("aabb"), "seed": [0, 1] * 2, "x": [1, 3, 5, 3]})
    rows = [line.split() for line in common.format_seed_table(frame).splitlines()]
    assert rows[-3] == ["a", "2.000", "±", "1.000"]
    assert rows[-1] == ["mean", "3.000", "±", "0.000"]
