"""Finds a program's training or inference steps."""
