"""Finds the variable that gains GPU tensors at every step, among those that the user's running code can name.

It goes by types and instance dictionaries, so that none of the program's code is run, and keeps no reference."""

from __future__ import annotations

import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from types import FrameType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from .signals import suppress
from .stacks import USER, owner_of

MOST_VISITED, MOST_MEMBERS, MOST_DEPTH = 5000, 200, 3
MOST_ITEMS = 16
"""Of a container's latest, which stand for all that it has gained."""
HAS_FAST_LOCALS = 0x01
SEQUENCES = (list, tuple, deque)


class Container(NamedTuple):
    name: str
    length: int
    item_bytes: float
    """The mean GPU memory of its latest items."""
    has_graph: bool
    file: str
    """Of the frame that names it."""


def containers() -> dict[int, Container]:
    """Returns, by id, the lists, deques and dicts that end in GPU tensors."""
    found: dict[int, Container] = {}
    waiting: deque[tuple[str, Any, str, int]] = deque()
    frame: FrameType | None = sys._getframe().f_back
    while frame is not None:
        if owner_of(file := frame.f_code.co_filename) == USER:
            waiting.extend((name, value, file, 1) for name, value in _variables(frame) if not name.startswith("__"))
        frame = frame.f_back
    seen: set[int] = set()
    while waiting and len(seen) < MOST_VISITED:
        name, value, file, depth = waiting.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        length, latest = _latest(value)
        if tensors := [tensor for item in latest for tensor in _tensors(item, 2)]:
            size, has_graph = _weigh(tensors)
            if size:
                found[id(value)] = Container(name, length, size / len(latest), has_graph, file)
        if depth < MOST_DEPTH:
            waiting.extend((name + suffix, member, file, depth + 1) for suffix, member in _members(value))
    return found


def keeper(before: dict[int, Container], after: dict[int, Container], grown_bytes: int) -> Container | None:
    """Returns the container whose gain explains much of the growth, or else one that gains autograd graphs."""
    gains = [
        ((each.length - before[key].length) * each.item_bytes, each)
        for key, each in after.items()
        if key in before and each.length > before[key].length
    ]
    gains.sort(key=lambda gain: -gain[0])
    if gains and gains[0][0] * 3 >= grown_bytes:
        return gains[0][1]
    return next((each for _, each in gains if each.has_graph), None)


def adding_line(name: str, files: Iterable[str]) -> tuple[str | None, int | None]:
    """Returns the line that adds to a container of that name, in the first of `files` with any, if it has just one."""
    variable, _, key = name.rpartition(".")[2].partition("[")
    last = re.escape(variable)
    adds = re.compile(rf"^[^#]*\b{last}(\[.*\])?(\.(append|appendleft|extend|insert)\(|\s*\+=|\[.*\]\s*=[^=])")
    for file in files:
        with suppress(OSError), open(file, errors="replace") as source:
            if lines := {number: line for number, line in enumerate(source, 1) if adds.match(line)}:
                best = [number for number, line in lines.items() if key in line.replace('"', "'")] or list(lines)
                return (file, best[0]) if len(best) == 1 else (None, None)
    return None, None


def _variables(frame: FrameType) -> list[tuple[str, Any]]:
    code, local = frame.f_code, frame.f_locals
    found = [*local.items(), *frame.f_globals.items()]
    # Before Python 3.13 the frame keeps this copy, and its tensors with it. The program has it too if it has more
    # references than the frame's, ours and the argument's.
    if code.co_flags & HAS_FAST_LOCALS and type(local) is dict and sys.getrefcount(local) <= 3 and not frame.f_trace:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            local.pop(name, None)
    return [(name, value) for name, value in found if type(name) is str]


def _latest(value: Any) -> tuple[int, list[Any]]:
    """Returns a container's length and its latest items."""
    kind: Any
    if issubclass(type(value), dict):
        return dict.__len__(value), list(islice(reversed(dict.values(value)), MOST_ITEMS))
    for kind in SEQUENCES:
        if issubclass(type(value), kind):
            length = kind.__len__(value)
            return length, [kind.__getitem__(value, -1 - back) for back in range(min(length, MOST_ITEMS))]
    return 0, []


def _members(value: Any) -> list[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, dict):
        items = list(islice(dict.items(value), MOST_MEMBERS))
        return [(f"[{key[:40]!r}]", member) for key, member in items if type(key) is str]
    if issubclass(kind, (type, ModuleType, sys.modules["torch"].Tensor)):
        return []
    slot = next((vars(base)["__dict__"] for base in kind.__mro__ if "__dict__" in vars(base)), None)
    if not isinstance(slot, (GetSetDescriptorType, MemberDescriptorType)):
        return []
    items = list(islice(slot.__get__(value).items(), MOST_MEMBERS))
    return [(f".{name}", member) for name, member in items if type(name) is str]


def _tensors(item: Any, depth: int) -> Iterator[Any]:
    if type(item) is sys.modules["torch"].Tensor:
        yield item
    elif depth:
        for member in _latest(item)[1]:
            yield from _tensors(member, depth - 1)


def _weigh(tensors: list[Any]) -> tuple[int, bool]:
    """Returns their bytes on GPUs, and whether any of those has an autograd graph."""
    with sys.modules["torch"]._C.DisableTorchFunction():
        on_gpu = [each for each in tensors if each.is_cuda]
        return sum(each.numel() * each.element_size() for each in on_gpu), any(each.requires_grad for each in on_gpu)
