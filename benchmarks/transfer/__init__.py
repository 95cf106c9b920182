"""Benchmarks of `sklearn_evitram.transfer`."""
