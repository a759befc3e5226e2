"""Names each nn.Module by its path from the outermost module that holds it."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
WRAPPERS = ("DistributedDataParallel", "DataParallel", "DeepSpeedEngine")
"""These hold their model as `module`."""


def _children(module: Any) -> list[tuple[str, Any]]:
    """Runs none of the program's code. A wrapper's child has the wrapper's own path, and so no name."""
    children = object.__getattribute__(module, "__dict__").get("_modules", {})
    unnamed = ("module",) if type(module).__name__ in WRAPPERS else WRAPPED
    return [("" if name in unnamed else str(name), each) for name, each in children.items() if each is not None]


def class_name(module: Any) -> str:
    return next((class_name(each) for name, each in _children(module) if not name), type(module).__name__)


class Layers:
    def __init__(self) -> None:
        self._known: dict[int, tuple[weakref.ref[Any], str, str]] = {}
        self._roots: dict[str, weakref.ref[Any]] = {}

    def of(self, module: Any) -> tuple[str, str] | None:
        """Returns the path and the class of a module that has been named."""
        known = self._known.get(id(module))
        return known[1:] if known is not None and known[0]() is module else None

    def learn(self, calling: Iterator[Any]) -> None:
        """Takes the modules that are running, outermost first."""
        outer = None
        for module in calling:
            if self.of(module) is None:
                # Its parent may have gained it since it was named.
                if outer is not None:
                    self._name(outer[0], outer[1], outer[2], set())
                if self.of(module) is None:
                    self._name(module, *self._root_names(module), set())
            path = self._known[id(module)][1]
            outer = module, path, "" if self._roots.get("", int)() is module else path

    def _root_names(self, module: Any) -> tuple[str, str]:
        """A root's own name, and the start of its children's. The first model's are as in named_modules."""
        name = class_name(module)
        if not _children(module):
            return name, name
        prefixes = ("", name, *(f"{name}#{number}" for number in range(2, len(self._roots) + 2)))
        prefix = next(each for each in prefixes if each not in self._roots or self._roots[each]() is None)
        self._roots[prefix] = weakref.ref(module)
        return prefix or name, prefix

    def _name(self, module: Any, path: str, prefix: str, visited: set[int]) -> None:
        visited.add(id(module))
        if self.of(module) is None:
            self._known[id(module)] = weakref.ref(module), path, class_name(module)
        for name, child in _children(module):
            if id(child) not in visited:
                own = f"{prefix}.{name}" if prefix and name else name or prefix
                self._name(child, own if name else path, own, visited)
