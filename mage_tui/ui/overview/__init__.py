"""A session's main screen: the kernel table, and the panes around it."""
