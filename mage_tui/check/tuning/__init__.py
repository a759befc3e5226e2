"""Searches for a candidate's fastest constants."""
