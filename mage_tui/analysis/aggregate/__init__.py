"""Sums launches into totals, and totals into the rows of a table."""
