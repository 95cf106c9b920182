"""Benchmarks of `sklearn_evitram.capacity`."""
