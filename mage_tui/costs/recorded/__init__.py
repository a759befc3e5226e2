"""The cost of an op from what PyTorch's observer recorded of it, in a survey or in an imported trace."""
