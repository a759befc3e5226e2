"""The worker that runs and times one candidate."""
