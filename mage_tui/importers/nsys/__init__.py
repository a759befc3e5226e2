"""Imports the SQLite exports of Nsight Systems."""
