"""Writes a first task for a kernel."""
