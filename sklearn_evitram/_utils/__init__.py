"""Validation, evidence parsing and numerical routines that the packages share."""
