"""Starts and ends the worker processes, and shares a GPU between commands."""
