"""What mage-tui needs of the operating system: folders, process ids, atomic writes and settings files."""
