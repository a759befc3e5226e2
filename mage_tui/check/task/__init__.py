"""Reads a task and its candidates."""
