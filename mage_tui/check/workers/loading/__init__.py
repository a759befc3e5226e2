"""Loads the user's code, and logs the files that it reads."""
