"""Builds the reference's model or a candidate's, with the same weights."""

from __future__ import annotations

import sys
from typing import Any

from ..loading.seeding import seed_ahead


def instance_of(
    entry: Any, arguments: list[Any], seed: int, device: str, dtype: str | None, random_weights: dict[str, int] | None
) -> tuple[Any, dict[str, int]]:
    """A class is built after seeding, which gives the reference and the candidate the same weights.

    Also returns which weights were made random. A candidate is given the reference's as `random_weights`.
    """
    if not isinstance(entry, type):
        return entry, {}
    seed_ahead(seed)
    if "torch" in sys.modules and random_weights != {}:
        from ..models.random_weights import RandomWeights

        with (mode := RandomWeights(seed, random_weights)).building():
            model, random_weights = entry(*arguments), mode.counts
    else:
        model = entry(*arguments)
    if not is_torch_model(model):
        return model if callable(model) else model.forward, random_weights or {}
    model.to(device)
    return model.to(getattr(sys.modules["torch"], dtype)) if dtype else model, random_weights or {}


def is_torch_model(model: object) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def weight_sums(model: Any) -> list[float]:
    """Enough to tell that two models drew other weights, whatever they call them."""
    weights = model.parameters() if is_torch_model(model) else ()
    return sorted(float(each.detach().abs().double().nan_to_num(0, 0, 0).sum()) for each in weights)
