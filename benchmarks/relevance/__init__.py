"""Benchmarks of `sklearn_evitram.relevance`."""
