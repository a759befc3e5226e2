"""Triton kernels, and the source that Python files hold in strings."""
