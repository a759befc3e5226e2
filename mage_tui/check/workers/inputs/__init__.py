"""Generates a trial's inputs from its recipe."""
