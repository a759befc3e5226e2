"""Keeps the task's modules from standing in for the candidate's, which may have the same names."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import user_code


class HiddenModules(Loader):
    """Hands a module back to an import that leads to the same file, since few that register ops can run twice."""

    def __init__(self) -> None:
        self._packages: dict[str, tuple[str | None, dict[str, ModuleType]]] = {}

    def add(self, name: str, place: str | None, modules: dict[str, ModuleType]) -> None:
        self._packages[name] = place, modules

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._packages:
            return None
        specs = (each.find_spec(name, path) for each in sys.meta_path if each is not self)
        place = _place_of(next(filter(None, specs), None))
        is_same = place is not None and place == self._packages[name][0]
        return ModuleSpec(name, self, origin=place) if is_same else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules.update(self._packages.pop(module.__name__)[1])


@contextmanager
def isolating_modules() -> Iterator[HiddenModules]:
    """The user's packages that are imported meanwhile leave `sys.modules`, and new folders go last in `sys.path`."""
    sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, HiddenModules)]
    hidden, known, folders = HiddenModules(), set(sys.modules), list(sys.path)
    yield hidden
    for top in {name.partition(".")[0] for name in user_code.own_modules("", lambda _: True)} - known:
        if top in sys.modules and not top.startswith(user_code.LOADED):
            place = _place_of(getattr(sys.modules[top], "__spec__", None))
            names = [name for name in sys.modules if name.partition(".")[0] == top]
            hidden.add(top, place, {name: sys.modules.pop(name) for name in names})
    sys.path[:] = dict.fromkeys([*folders, *sys.path])
    sys.meta_path.insert(0, hidden)


def _place_of(spec: ModuleSpec | None) -> str | None:
    """A package without `__init__.py` has only its folder."""
    place = (spec.origin or next(iter(spec.submodule_search_locations or ()), None)) if spec else None
    return place and os.path.realpath(place)
