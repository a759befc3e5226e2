"""A candidate's constants, with the values that `tune` is to try."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from mage_tui.scan.python.modules import written
from mage_tui.scan.starter.tiles import Tiles, names_in
from mage_tui.verdicts import Value

OPTIONS = {"num_warps": (4, (1, 2, 4, 8, 16)), "num_stages": (3, (1, 2, 3, 4, 5))}
"""Triton's default for each, and the values to try."""
_ELEMENTS_PER_WARP = 4096
"""128 for each thread, which is half of its registers."""


@dataclass
class Tuning:
    taken: set[str] = field(default_factory=set)
    """The names that the file has for other things."""
    constants: dict[str, tuple[Value, list[Value]]] = field(default_factory=dict)
    """Each one's own value, and all that are to be tried."""
    names: dict[str, str] = field(default_factory=dict)
    """The constant for each of the kernel's parameters and Triton's options."""
    conditions: list[str] = field(default_factory=list)

    def add(self, parameter: str, value: Value, values: Iterable[Value], name: str | None = None) -> str:
        if name is None:
            name = parameter.removeprefix("num_").upper()
            while name in self.taken or name in self.constants:
                name = f"TUNED_{name}"
        choices = list(dict.fromkeys([*values, value]))
        self.constants[name] = value, sorted(choices, key=lambda each: (isinstance(each, str), each))
        self.names[parameter] = name
        return name

    def add_option(self, option: str, value: int | None, tiles: Tiles) -> str | None:
        """Stages overlap the turns of a loop, so a kernel without one has none to tune."""
        if option == "num_stages" and not tiles.has_loop:
            return None
        default, values = OPTIONS[option]
        return self.add(option, value or default, values[1:-1] if tiles.has_dot else values)

    def restrict(self, tiles: Tiles) -> None:
        """By the kernel's own static assertions, and to accumulators that fit in the registers."""
        for asserted in tiles.asserted:
            used = names_in(asserted)
            if used and all(self.names.get(each) == each for each in used):
                self.conditions.append(f"({written(asserted)})")
        sides = [self.names[name] for name, tile in tiles.movable.items() if tile.axes and name in self.names]
        if tiles.has_dot and len(sides) > 1 and (warps := self.names.get("num_warps")):
            own = math.prod(int(self.constants[each][0]) for each in sides) // int(self.constants[warps][0])
            self.conditions.append(f"{' * '.join(sides)} <= {max(own, _ELEMENTS_PER_WARP)} * {warps}")

    @property
    def searched(self) -> tuple[str, ...]:
        return tuple(name for name, (_, values) in self.constants.items() if len(values) > 1)

    def comments(self, mark: str) -> list[str]:
        options = {f"tune.{_key(name)}": self.constants[name][1] for name in self.searched}
        lines = [f"{mark} mage-tui: {key} = {json.dumps(values)}" for key, values in options.items()]
        return lines + [f"{mark} mage-tui: where = {json.dumps(' and '.join(self.conditions))}"] * bool(self.conditions)

    def block(self) -> str:
        return "\n".join([*self.comments("#"), *(f"{name} = {value!r}" for name, (value, _) in self.constants.items())])


def _key(name: str) -> str:
    return name if name.isascii() else json.dumps(name)
