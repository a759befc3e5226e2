"""Scripts that are started by path in the user's Python. They import nothing of mage-tui."""
