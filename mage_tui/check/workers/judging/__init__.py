"""Derives tolerances, and compares outputs with the reference's."""
