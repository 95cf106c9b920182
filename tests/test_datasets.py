import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import kstest

from sklearn_evitram.datasets import (
    make_coarse_evidence,
    make_partial_evidence,
    make_random_index_evidence,
    make_white_noise_evidence,
)

Y = np.random.default_rng(0).integers(10, size=1000)


def test_make_coarse_evidence_modulo():
    assert_array_equal(make_coarse_evidence(Y, 3), Y % 3)
    assert_array_equal(make_coarse_evidence(pd.Series(Y.astype(str)), 4), Y % 4)


def test_make_coarse_evidence_unlisted_classes():
    evidence = make_coarse_evidence(["a", None, "b", "c"], [["c"], ["a"]])
    assert_array_equal(evidence, [1, np.nan, np.nan, 0])


@pytest.mark.parametrize("groups", [0, 11, [[0, 1], [1]], [[0], ["1"]]])
def test_make_coarse_evidence_invalid_groups(groups):
    with pytest.raises(ValueError, match="groups"):
        make_coarse_evidence(Y, groups)


def test_make_white_noise_evidence_distribution():
    noise = make_white_noise_evidence(500, 3, random_state=0)
    assert noise.shape == (500, 3)
    assert kstest(noise.ravel(), "uniform").pvalue > 0.01
    assert_array_equal(noise, make_white_noise_evidence(500, 3, random_state=0))


@pytest.mark.parametrize("fraction", [0, 0.3, 1])
def test_make_random_index_evidence_permutes_rows(fraction):
    evidence = np.column_stack([np.arange(1000), Y])
    evidence.flags.writeable = False
    shuffled = make_random_index_evidence(evidence, fraction=fraction, random_state=0)
    assert_array_equal(shuffled[np.argsort(shuffled[:, 0])], evidence)
    moved = np.mean(shuffled[:, 0] != evidence[:, 0])
    assert moved == pytest.approx(fraction, abs=0.01)


def test_make_partial_evidence_fraction():
    partial = make_partial_evidence(Y, fraction=0.3, random_state=0)
    known = ~np.isnan(partial)
    assert known.sum() == 300
    assert_array_equal(partial[known], Y[known])


def test_make_partial_evidence_withhold():
    assert_array_equal(np.isnan(make_partial_evidence(Y, withhold=[0, 1])), Y < 2)
    words = pd.Series(["pet", pd.NA, "car"], dtype="string")
    partial = make_partial_evidence(words, withhold="car")
    assert_array_equal(pd.isna(partial), [False, True, True])
    with pytest.raises(ValueError, match="not in evidence"):
        make_partial_evidence(Y, withhold=["0"])


@pytest.mark.parametrize("make", [make_partial_evidence, make_random_index_evidence])
def test_masked_entries_stay_missing(make):
    evidence = make(np.ma.masked_equal(Y, 0), random_state=0)
    assert np.isnan(evidence).sum() == np.sum(Y == 0)


def test_make_partial_evidence_preserves_dates():
    dates = pd.Series(["2024-01-05", None], dtype="datetime64[ns]").to_numpy()
    assert make_partial_evidence(dates).tolist() == [pd.Timestamp("2024-01-05"), None]
