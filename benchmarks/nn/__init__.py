"""Benchmarks of network training."""
