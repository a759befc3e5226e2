"""Finds the kernels in source files, without running or importing them."""
