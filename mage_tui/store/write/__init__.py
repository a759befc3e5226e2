"""Writes session files."""
