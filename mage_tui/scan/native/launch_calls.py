"""Finds what looks like a launch in a file's code, whatever kernel it is of."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from mage_tui.scan.native.syntax import closing_parenthesis, expressions_in, opening_bracket


class Launcher(NamedTuple):
    """Which of a function's arguments say what."""

    kernel: int
    grid: slice | None = None
    block: slice | None = None
    shared_bytes: int | None = None
    first_argument: int | None = None


_RUNTIME = Launcher(0, slice(1, 2), slice(2, 3), 4)
_DRIVER = Launcher(0, slice(1, 4), slice(4, 7), 7)
LAUNCHERS = {
    "hipLaunchKernelGGL": Launcher(0, slice(1, 2), slice(2, 3), 3, 5),
    "hipExtLaunchKernelGGL": Launcher(0, slice(1, 2), slice(2, 3), 3, 8),
    **dict.fromkeys(("cudaLaunchKernel", "hipLaunchKernel", "hipExtLaunchKernel"), _RUNTIME),
    **dict.fromkeys(("cudaLaunchCooperativeKernel", "hipLaunchCooperativeKernel"), _RUNTIME),
    **dict.fromkeys(("cudaLaunchKernelEx", "hipLaunchKernelEx"), Launcher(1, first_argument=2)),
    **dict.fromkeys(("cudaLaunchKernelExC", "hipLaunchKernelExC", "cuLaunchKernelEx"), Launcher(1)),
    **dict.fromkeys(("cuLaunchKernel", "hipModuleLaunchKernel"), _DRIVER),
    **dict.fromkeys(("cuLaunchCooperativeKernel", "hipModuleLaunchCooperativeKernel"), _DRIVER),
    # Its sizes count threads, so they are no grid.
    "hipExtModuleLaunchKernel": Launcher(0, None, slice(4, 7), 7),
}
# Formatters that know only C++ write `<< <` and `>> >`.
_CHEVRONS = re.compile(r"<<\s*<")
_CHEVRONS_END = re.compile(r">>\s*>\s*\(|;|<<<")
LAUNCH_SIGN = re.compile(rf"{_CHEVRONS.pattern}|(?:{'|'.join(LAUNCHERS)})\b")


@dataclass(frozen=True)
class LaunchCall:
    position: int
    callee: str
    how: str
    grid: str | None = None
    block: str | None = None
    shared_bytes: str | None = None
    arguments: list[str] | None = None


def _chevron_launches(code: str) -> Iterator[LaunchCall]:
    for opening in _CHEVRONS.finditer(code):
        ending = _CHEVRONS_END.search(code, opening.end())
        if ending is None or not ending[0].endswith("("):
            continue
        start = _start_of_callee(code, opening.start())
        callee = code[start : opening.start()].strip()
        if not callee or callee.endswith("operator"):
            continue
        grid, block, shared, *_ = *expressions_in(code[opening.end() : ending.start()]), None, None, None
        closing = closing_parenthesis(code, ending.end() - 1)
        arguments = None if closing is None else expressions_in(code[ending.end() : closing])
        yield LaunchCall(start, callee, "<<<>>>", grid, block, shared, arguments)


def launch_calls_in(code: str) -> list[LaunchCall]:
    return [*_chevron_launches(code), *launches_by(LAUNCHERS, code)] if LAUNCH_SIGN.search(code) else []


def launches_by(launchers: Mapping[str, Launcher], code: str) -> Iterator[LaunchCall]:
    for call in re.finditer(rf"\b({'|'.join(launchers)})\s*(?:<[^;(){{}}]*>\s*)?\(", code):
        closing = closing_parenthesis(code, call.end() - 1)
        given = [] if closing is None else expressions_in(code[call.end() : closing])
        where = launchers[call[1]]
        if len(given) > where.kernel:
            grid, block = (", ".join(given[part]) or None if part else None for part in (where.grid, where.block))
            shared = given[where.shared_bytes] if where.shared_bytes and where.shared_bytes < len(given) else None
            arguments = None if where.first_argument is None else given[where.first_argument :]
            yield LaunchCall(call.start(), given[where.kernel], call[1], grid, block, shared, arguments)


def _start_of_callee(code: str, end: int) -> int:
    """Goes back over such as `ns::Outer<T>::kernel<T, 4>`, `table[i]` and `(*pointer)`."""
    start = end
    while True:
        position = _before_blanks(code, start)
        is_linked = start == end or code.startswith(("::", ".", "->", "<", "[", "("), start)
        if not position or not is_linked:
            return start
        if code[position - 1] in ")]>" and not code.endswith("->", 0, position):
            # In `if (x) (kernel)<<<` and `if (x) ::kernel<<<`, the condition is no part of it.
            if code[position - 1] == ")" and code.startswith(("(", "::"), start):
                return start
            opening = opening_bracket(code, position - 1)
            if opening is None:
                return start
            start = opening
            continue
        word = re.search(r"(?:(?:::|\.|->)\s*(?:template\s+)?)?\w+\Z", code[max(position - 300, 0) : position])
        if word is None or word[0] in ("else", "do", "return"):
            return start
        start = position - len(word[0])


def _before_blanks(code: str, position: int) -> int:
    while position and code[position - 1].isspace():
        position -= 1
    return position
