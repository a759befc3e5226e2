"""Checks candidates against the reference, and times those that are correct."""
