"""The gradients of a call's floating inputs and of its model's parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..arrays import is_floating, outputs_of
from ..faults import Fault
from .instances import is_torch_model


def with_gradients(
    call: Callable[[], Any], inputs: list[tuple[str, Any]], model: Any, seed: int
) -> tuple[Any, list[tuple[str, Any]]]:
    """What the call returned, and the gradients for random output gradients that are the same in every dtype."""
    floating = [(name, each) for name, each in inputs if is_floating(each)]
    if not all(isinstance(each, torch.Tensor) for _, each in floating):
        raise Fault("task", "Gradients need inputs that are torch tensors.")
    weights = [each for each in model.named_parameters() if each[1].requires_grad] if is_torch_model(model) else []
    try:
        with torch.enable_grad():
            for _, each in floating:
                each.requires_grad_(True)
            returned = call()
            ends = [each for _, each in outputs_of(returned) if getattr(each, "requires_grad", False)]
            pulls = [_output_gradient(each, seed + number) for number, each in enumerate(ends)]
            if not ends:
                raise Fault("values", "Its outputs have no gradients. Wrap the kernel in a torch.autograd.Function.")
            found = torch.autograd.grad(ends, [each for _, each in floating + weights], pulls, allow_unused=True)
    finally:
        for _, each in floating:
            each.requires_grad_(False)
    pairs = zip(floating + weights, found)
    return returned, [
        (f"{name}.grad", torch.zeros_like(each) if grad is None else grad) for (name, each), grad in pairs
    ]


def _output_gradient(output: torch.Tensor, seed: int) -> torch.Tensor:
    """Odd multiples of 1/64, which every floating type but float8 holds exactly."""
    generator = torch.Generator(output.device).manual_seed(seed)
    whole = torch.randint(-127, 128, output.shape, generator=generator, dtype=torch.int8, device=output.device)
    return (whole | 1).to(output.dtype) / 64
