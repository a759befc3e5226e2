"""The screen that compares two sessions."""
