"""The screens of past sessions, and of one kernel's history in them."""
