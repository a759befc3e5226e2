"""Builds a torch model, and runs it with gradients or under a torch mode."""
