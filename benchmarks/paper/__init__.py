"""Reproduction of the evidence transfer paper."""
