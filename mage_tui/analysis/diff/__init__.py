"""Compares two sessions, kernel by kernel. Start at `compare_runs.py`; docs/reference/diff.md has the rules."""
