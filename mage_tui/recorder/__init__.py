"""Receives records, joins launches to timings and samples the GPUs."""
