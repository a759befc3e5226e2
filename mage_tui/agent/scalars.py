"""Decides which of a kernel's scalars take too many values to be told apart."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from .describe import Parameter
from .signals import pass_on
from .work_parameters import steering_parameters

MOST_SCALAR_VALUES = 16
"""On one grid and shapes, for seeds, step counts and floats."""
MOST_STEERING_VALUES = 1024
"""For lengths, offsets and strides, without which the launch has no cost."""

Key = tuple[Any, ...]
"""The sides of the grid, then a shape or a value for each parameter."""


class Scalars:
    def __init__(self, parameters: list[Parameter], ttir: str | None) -> None:
        self.varying: set[Parameter] = set()
        self._parameters = parameters
        self._unread_ttir = ttir
        self._loose = [place for place, item in enumerate(parameters, 3) if not item.is_tensor]
        """Where in a key the scalars are that are not known to steer the work."""
        self._alike: defaultdict[Key, tuple[set[Key], set[Key]]] = defaultdict(lambda: (set(), set()))
        """By grid and shapes: the keys seen, and their loose scalars."""

    def admit(self, key: Key) -> bool:
        """False if this key is one too many, and a scalar has joined `varying`."""
        shapes = key[:3] + tuple(part for item, part in zip(self._parameters, key[3:]) if item.is_tensor)
        keys, loose = self._alike[shapes]
        keys.add(key)
        loose.add(tuple(key[place] for place in self._loose))
        if len(loose) > MOST_SCALAR_VALUES and self._unread_ttir is not None:
            self._find_loose(self._unread_ttir, key)
        if len(loose) > MOST_SCALAR_VALUES:
            places = self._loose
        elif len(keys) > MOST_STEERING_VALUES:
            places = list(range(3, len(key)))
        else:
            return True
        worst = max(places, key=lambda place: len({seen[place] for seen in list(keys)}))
        self._alike.clear()
        self.varying.add(self._parameters[worst - 3])
        return False

    def _find_loose(self, ttir: str, key: Key) -> None:
        # A descriptor's sides and strides are parameters of the TTIR too.
        widths = [1 + len(part) if item.is_descriptor else 1 for item, part in zip(self._parameters, key[3:])]
        try:
            steers = steering_parameters(ttir)
        except (IndexError, ValueError):
            pass_on()
            steers = []
        if len(steers) != sum(widths):
            steers = [True] * sum(widths)
        self._loose = [
            place
            for place in self._loose
            if not (self._parameters[place - 3].dtype.startswith(("i", "u")) and steers[sum(widths[: place - 3])])
        ]
        # Over copies, since a signal handler may launch this kernel.
        for keys, loose in list(self._alike.values()):
            loose.clear()
            loose.update(tuple(seen[place] for place in self._loose) for seen in list(keys))
        self._unread_ttir = None
