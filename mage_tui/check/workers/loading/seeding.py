"""Seeds the global random generators and a task's own, so that every worker draws the same values."""

from __future__ import annotations

import itertools
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_making: list[Iterator[int]] = []
_default_rng = np.random.default_rng


@contextmanager
def seeding_new_generators(seed: int) -> Iterator[None]:
    """Meanwhile, `default_rng` gives a seed to each generator that has none."""
    usual, np.random.default_rng = np.random.default_rng, _seeded_rng
    _making.append(itertools.count(seed << 16))
    try:
        yield
    finally:
        _making.pop()
        np.random.default_rng = usual


def generators_among(values: Iterable[Any]) -> list[Any]:
    torch = sys.modules.get("torch")
    kinds = (np.random.Generator, np.random.RandomState, random.Random, *([torch.Generator] if torch else []))
    return [each for each in values if type(each) in kinds]


def reseed(generators: list[Any], seed: int) -> None:
    for number, generator in enumerate(generators):
        own = int(np.random.SeedSequence([seed, number, 1]).generate_state(1)[0])
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own).state
        else:
            getattr(generator, "manual_seed", generator.seed)(own)


def _seeded_rng(seed: Any = None) -> np.random.Generator:
    """A module that imports `default_rng` by name keeps this one."""
    return _default_rng(next(_making[-1]) if seed is None and _making else seed)


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.default_generators[torch.cuda.current_device()].manual_seed(seed)


def seed_ahead(seed: int) -> None:
    """Also for a GPU that is yet to be started. It is too slow for every call."""
    seed_all(seed)
    if torch := sys.modules.get("torch"):
        torch.cuda.manual_seed_all(seed)


def random_state() -> list[Any]:
    """It changes when anything is drawn from what `seed_all` seeds."""
    numpy_state: Any = np.random.get_state()
    found = [random.getstate(), numpy_state[1].tobytes(), numpy_state[2]]
    if torch := sys.modules.get("torch"):
        states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
        found += [each.numpy().tobytes() for each in states]
    return found
