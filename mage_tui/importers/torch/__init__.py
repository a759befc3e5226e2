"""Imports the Chrome traces of torch.profiler."""
