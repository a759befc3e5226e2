"""A comparison of two sessions as a table, JSON or Markdown."""
