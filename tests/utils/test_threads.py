import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_evitram._utils.threads import limit_numpy_threads


def get_thread_counts():
    pools = threadpool_info()
    return {p["num_threads"] for p in pools if p["prefix"] == "libscipy_openblas"}


@pytest.mark.skipif(not get_thread_counts(), reason="needs the bundled OpenBLAS")
def test_limit_numpy_threads_restores_after_overlapping_calls():
    first, second = limit_numpy_threads(), limit_numpy_threads()
    with threadpool_limits(2, "blas"):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert get_thread_counts() == {1}
        second.__exit__(None, None, None)
        assert get_thread_counts() == {2}
        with pytest.raises(KeyError), limit_numpy_threads():
            raise KeyError
        assert get_thread_counts() == {2}
