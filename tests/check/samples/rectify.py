"""A task whose answer is half zeros, which memory that nobody wrote would get right."""

import torch

size = 1000


def rectify(x):
    return torch.relu(x) * 3


def get_inputs():
    return [torch.randn(4, size)]
