"""Imports the CSV of Nsight Compute."""
