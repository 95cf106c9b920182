import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.exceptions import NotFittedError

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.plotting import CapacityDisplay


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_one_line_per_cost(make_selector, blobs):
    costs = [
        KMeans(),
        AgglomerativeClustering(),
        AgglomerativeClustering(linkage="average"),
    ]
    search = make_selector(costs, {"n_clusters": [4, 1, 3, 2]}).fit(blobs[0])
    display = CapacityDisplay.from_estimator(search)
    assert [line.get_label() for line in display.lines_] == [
        "KMeans",
        "AgglomerativeClustering-2",
        "AgglomerativeClustering-3",
    ]
    assert_array_equal(display.lines_[0].get_xdata(), [1, 2, 3, 4])
    bits = search.cv_results_["mean_capacity"]
    assert_array_equal(display.lines_[0].get_ydata(), bits[[1, 3, 2, 0]])
    assert_array_equal(display.beta_lines_[0].get_data(), search.curves_[2])
    assert len(display.fill_between_) == 3


def test_param_name_and_given_axes(make_selector, blobs):
    search = make_selector(DBSCAN(), {"eps": [0.01, 2, 20]}).fit(blobs[0])
    figure, axes = plt.subplots(2)
    display = CapacityDisplay.from_estimator(search, param_name="eps", ax=axes)
    assert display.figure_ is figure
    assert_array_equal(display.lines_[0].get_xdata(), [0.01, 2, 20])
    figure.canvas.draw()
    with pytest.raises(ValueError, match=r"among \['eps'\]"):
        display.plot(param_name="k")


def test_unfitted_selector_raises(make_selector):
    with pytest.raises(NotFittedError):
        CapacityDisplay.from_estimator(make_selector())


@pytest.mark.parametrize(("n_clusters", "chosen"), [(8, [[8, 2.5]]), (5, [])])
def test_levels_of_capacity_curve(blobs, n_clusters, chosen):
    model = KMeans(2).fit(blobs[0])
    with pytest.raises(TypeError, match="KMeans has neither"):
        CapacityDisplay.from_estimator(model)
    model.n_clusters_ = n_clusters
    model.capacity_curve_ = {
        "n_clusters": np.array([1, 2, 4, 8, 100]),
        "capacity": np.array([0, 1, 0.8, 2.5, 2]),
        "is_level": np.array([False, True, False, True, False]),
    }
    display = CapacityDisplay.from_estimator(model, ax=plt.subplots()[1])
    assert_array_equal(display.lines_[0].get_ydata(), [0, 1, 0.8, 2.5, 2])
    assert_array_equal(display.level_markers_.get_xydata(), [[2, 1], [8, 2.5]])
    markers = [line for line in display.axes_[0].lines if line.get_label() == "chosen"]
    assert [line.get_xydata()[0].tolist() for line in markers] == chosen
    display.figure_.canvas.draw()


def test_levels_of_fitted_clusterer(blobs):
    model = EvidenceTransferClusterer(random_state=0).fit(blobs[0])
    display = CapacityDisplay.from_estimator(model)
    level_sizes = [len(np.unique(labels)) for labels in model.hierarchy_labels_.T]
    assert sorted(display.level_markers_.get_xdata()) == level_sizes
    assert len(display.axes_) == 1
    display.figure_.canvas.draw()
