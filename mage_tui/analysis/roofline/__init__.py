"""Compares one variant with a GPU's peaks and limits."""
