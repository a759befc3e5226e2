"""Themes: their files, and the colours and glyphs that result."""
