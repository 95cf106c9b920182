"""Benchmarks of `sklearn_evitram.models`."""
