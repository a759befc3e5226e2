"""Rules that turn a trace into ranked advice. docs/reference/findings.md gives each threshold and saving."""
