"""Finds what a Triton kernel does with each of its constants, and from that the values that `tune` is to try."""

import ast
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from mage_tui.scan.python.modules import written
from mage_tui.scan.python.name_resolution import dotted
from mage_tui.verdicts import Value

_SWIZZLE = re.compile(r"GROUP(?:_SIZE)?_[MN]$|^BAND$|SWIZZLE", re.IGNORECASE)
_SMALLEST = 16
"""`tl.dot` takes no shorter side."""
OPTIONS = {"num_warps": (4, (1, 2, 4, 8, 16)), "num_stages": (3, (1, 2, 3, 4, 5))}
"""Triton's default for each, and the values to try."""
_ELEMENTS_PER_WARP = 4096
"""128 for each thread, which is half of its registers."""


@dataclass
class Tile:
    """A constant that is the length of a block."""

    axes: set[int] = field(default_factory=set)
    """Those of the grid that it divides among programs. With none, a loop steps by it."""
    bounds: list[str] = field(default_factory=list)
    """The parameters that may be the length that it divides."""
    is_masked: bool = False


class Tiles:
    """A block that neither the grid nor a loop moves has to hold a whole row, so it is left out."""

    def __init__(self, kernel: ast.FunctionDef) -> None:
        self._nodes = [node for statement in kernel.body for node in ast.walk(statement)]
        self._parameters = {each.arg for each in ast.walk(kernel.args) if isinstance(each, ast.arg)}
        self.has_dot = bool(self._calls("dot", "dot_scaled"))
        self.has_loop = any(isinstance(each, ast.For | ast.While) for each in self._nodes)
        self.asserted = [each.args[0] for each in self._calls("static_assert") if each.args]
        self._sources: dict[str, set[str | int]] = defaultdict(set)
        # More than once, for what a loop carries round.
        for node in self._nodes * 3:
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    for name in names_in(target):
                        self._sources[name] |= self._sources_of(node.value)
        lengths = sorted({name for node in self._nodes for name in self._lengths(node)})
        self.movable = {name: tile for name in lengths if (tile := self._tile(name))}
        self.swizzles = {name for name in self._parameters - set(lengths) if _SWIZZLE.search(name)}

    def values(self, name: str, value: int, extent: int | None = None) -> list[int]:
        """Around its own. Without a mask, only those that divide what its own does."""
        if name in self.swizzles:
            return sorted({1, 4, 8, 16, value})
        is_alone = len(self.movable) == 1 and not self.has_dot
        near = [value * 2**step // 4 for step in (range(5) if is_alone else range(1, 4))]
        is_free = self.movable[name].is_masked or bool(extent and extent % value)
        fitting = (
            each for each in near if each >= min(value, _SMALLEST) and (is_free or (extent or value) % each == 0)
        )
        return sorted({value, *fitting})

    def _tile(self, name: str) -> Tile | None:
        tile = Tile()
        for node in self._nodes:
            match node:
                case ast.BinOp(left=left, op=ast.Mult(), right=right) if name in (dotted(left), dotted(right)):
                    tile.axes |= {each for each in self._sources_of(node) if isinstance(each, int)}
                case ast.Compare(left=left, ops=[ast.Lt()], comparators=[bound]) if name in self._sources_of(left):
                    tile.is_masked = True
                    tile.bounds.append(dotted(bound))
                case (
                    ast.BinOp(left=bound, op=ast.FloorDiv(), right=size)
                    | ast.Call(args=[bound, size] | [_, bound, size])
                ):
                    is_division = not isinstance(node, ast.Call) or _last(node) in ("cdiv", "range", "static_range")
                    tile.bounds += [dotted(bound)] * (is_division and dotted(size) == name)
                case ast.keyword(arg="boundary_check"):
                    tile.is_masked = True
        tile.bounds = [each for each in dict.fromkeys(tile.bounds) if each in self._parameters]
        if not tile.axes:
            loops = (each.iter for each in self._nodes if isinstance(each, ast.For))
            return tile if any(name in self._counted_by(each) for each in loops) else None
        # A kernel that stores one result per block has outputs whose shape depends on the block.
        addresses = (each.args[0] for each in self._calls("store") if each.args and dotted(each.func) == "tl.store")
        return tile if len(tile.axes) == 1 and all(name in self._sources_of(each) for each in addresses) else None

    def _counted_by(self, loop: ast.expr) -> set[str]:
        names = names_in(loop)
        assigned = (each for each in self._nodes if isinstance(each, ast.Assign) and names & names_in(each.targets[0]))
        return names.union(*(names_in(each.value) for each in assigned))

    def _sources_of(self, expression: ast.expr) -> set[str | int]:
        """The axes of the grid, and the lengths of blocks, that it is computed from."""
        found: set[str | int] = set()
        for node in ast.walk(expression):
            found |= self._lengths(node)
            if isinstance(node, ast.Name):
                found |= self._sources[node.id]
            elif isinstance(node, ast.Call) and _last(node) == "program_id":
                axis = [*node.args, *(each.value for each in node.keywords), None][0]
                number = getattr(axis, "value", None)
                found |= {number} if isinstance(number, int) else {0, 1, 2}
        return found

    def _lengths(self, node: ast.AST) -> set[str]:
        match node:
            case ast.Call(args=[_, length]) if _last(node) == "arange":
                return {dotted(length)} & self._parameters
            case ast.keyword(arg="block_shape", value=sides):
                return names_in(sides) & self._parameters
        return set()

    def _calls(self, *names: str) -> list[ast.Call]:
        return [each for each in self._nodes if isinstance(each, ast.Call) and _last(each) in names]


def names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _last(call: ast.Call) -> str:
    return dotted(call.func).rpartition(".")[2]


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
