"""The screen that describes one row of the kernel table."""
