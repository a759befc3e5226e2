"""Checks and times the kernel library. It imports torch into mage-tui's own process."""
