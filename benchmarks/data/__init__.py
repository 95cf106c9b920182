"""Builders of the data files that `--data-dir` holds."""
