"""Turns kernels' symbols into short names and kinds."""
