"""Imports other profilers' files as sessions. A new importer is a folder here and a line in `registry.py`."""
