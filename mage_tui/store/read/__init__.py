"""Reads sessions. A file, a folder and a replay each give a frozen State, from which snapshots are computed."""
