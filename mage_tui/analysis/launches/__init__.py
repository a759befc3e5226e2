"""Launches and ranges as NumPy arrays, and arithmetic on their intervals."""
