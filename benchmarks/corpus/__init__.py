"""The tasks on the corpus of real data sets, and their baselines."""
