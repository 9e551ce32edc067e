"""Choosing packages of conda-forge, with rattler."""
