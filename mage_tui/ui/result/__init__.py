"""The screen of a `check`, `compare`, `tune` or `scan`."""
