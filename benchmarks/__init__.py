"""Benchmarks: run `python -m benchmarks` from the repository root to list them."""
