"""Names the layer, op, line or phase that an op belongs to, in a table and in a tree."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from mage_tui import text
from mage_tui.records import Op
from mage_tui.snapshot import OpGrouping

NO_OP = "(no op)"
NO_LINE = "(no line)"
_INDEX = re.compile(r"(?<![^._/])\d+(?![^./])")
_LEVEL_END = re.compile(r"[./](?!\d+(?![^./]))|$")
"""An index stays with its list, as in "layers.3"."""


class Level(NamedTuple):
    """One step on the way from a tree's root to an op."""

    what: Literal["phase", "layer", "op", "line"]
    name: str
    full_name: str
    """Tells apart files of one name, and the layers that are folded into one."""


class TopOp(NamedTuple):
    """A row's op and layer, named as in Row."""

    op: Op | None
    layer: str | None
    is_extended: bool
    mixed: frozenset[str]


@lru_cache(maxsize=1 << 14)
def folded(layer: str) -> str:
    """Writes `*` for each index, as in "model.layers.*.mlp" and "Block_*/Dense_*"."""
    return _INDEX.sub("*", layer)


def group_of(op: Op | None, by: OpGrouping) -> Level:
    """Returns the row of a table that an op's time goes to."""
    if op is None:
        return Level("op", NO_OP, NO_OP)
    if by == "line":
        return _lines(op)[-1]
    # An older session knows only the class of a module, and only whether an op is in the backward pass.
    phase = op.phase or ("backward" if op.backward else "other")
    name = op.name if by == "op" else phase if by == "phase" else op.layer or op.module or f"({phase})"
    return Level(by, name, name)


def path_of(op: Op | None, by: OpGrouping) -> tuple[Level, ...]:
    """Returns the nodes of a tree above an op's kernels."""
    own = group_of(op, "op")
    if op is None or by == "op":
        return (own,)
    if by == "line":
        return *_lines(op), own
    group = group_of(op, by)
    return *(_layers(group.name) if by == "layer" else (group,)), own


def top_op(parts: Iterable[tuple[Op | None, float, bool]]) -> TopOp:
    """Finds the op and the layer with the most time. Each part is an op, its time, and whether it is extended."""
    times: defaultdict[tuple[str | None, str | None], float] = defaultdict(float)
    longest: dict[tuple[str | None, str | None], tuple[float, Op | None]] = {}
    callers, is_extended = set(), False
    for op, time_ns, is_likely in parts:
        key = (op.name, folded(op.layer) if op.layer else None) if op else (None, None)
        times[key] += time_ns
        if key not in longest or time_ns > longest[key][0]:
            longest[key] = time_ns, op
        if op:
            callers.add(op.module or (op.file, op.line))
        is_extended |= is_likely
    names: defaultdict[str | None, float] = defaultdict(float)
    for (name, _), time_ns in times.items():
        names[name] += time_ns
    top_name = max(names, key=names.__getitem__)
    # The two stand side by side, so the layer is one in which that op runs.
    top = max((key for key in times if key[0] == top_name), key=times.__getitem__)
    counts = {"op": len(names), "layer": len({layer for _, layer in times}), "caller": len(callers)}
    return TopOp(longest[top][1], top[1], is_extended, frozenset(name for name, count in counts.items() if count > 1))


def _lines(op: Op) -> tuple[Level, ...]:
    """The user's line, and the library's below it where that is another."""
    places = dict.fromkeys(((op.user_file, op.user_line), (op.file, op.line)))
    named = ((text.source_line(file, line), f"{file}:{line}") for file, line in places)
    return tuple(Level("line", name, path) for name, path in named if name) or (Level("line", NO_LINE, NO_LINE),)


@lru_cache(maxsize=1 << 14)
def _layers(layer: str) -> tuple[Level, ...]:
    levels, start = [], 0
    for end in _LEVEL_END.finditer(layer):
        if end.start() > start:
            levels.append(Level("layer", folded(layer[start : end.start()]), layer[: end.start()]))
        start = end.end()
    return tuple(levels)
