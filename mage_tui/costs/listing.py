"""Turns compiled code into a listing: no debugging information, no paths, and a source line for each of its lines."""

import re
from pathlib import PurePosixPath
from typing import Literal

from mage_tui.records import Listing

Lines = list[tuple[str, int]]
Places = dict[str, int]
"""By file, the line of a location. Where a file has several, the outermost call's."""

_STRING = r'"(?:[^"\\]|\\.)*+"'
_LOCATION_TOKEN = re.compile(rf"{_STRING}|\bloc\(|[()]")
_PLACE = re.compile(rf"({_STRING})(?::(\d{{1,9}}))?|(#loc\d*)")
_LIBRARY_PATH = re.compile(rf"(libpath = ){_STRING}")

_PTX_FILE = re.compile(r'^[ \t]*\.file[ \t]+(\d+)[ \t]+"([^"\n]*)"', re.MULTILINE)
_PTX_LOCATION = re.compile(r"\.loc\s+(\d+)\s+(\d{1,9})\s+(\d+)(?:.*?inlined_at\s+(\d+)\s+(\d{1,9})\s+(\d+))?")
_PTX_CALLER = re.compile(r" (.*?):(\d{1,9})(?::\d+)?[ \]]*$")
_PTX_DEBUG_LABEL = re.compile(r"\$L__(tmp|func_begin|func_end)\d+:")
_PTX_ASSERTED_FILE = re.compile(r"(assertFile\w*\[\d+\] = )\{.*\}")


def listing_of(language: Literal["ttir", "ttgir", "ptx"], text: str, source_file: str | None) -> Listing:
    """Where the code never names `source_file`, its lines are those of the file that it gives for the kernel itself.
    That is so for Inductor's kernels, and for one that the cache kept from a copy of its file."""
    lines = _ptx_lines(text, source_file) if language == "ptx" else _mlir_lines(text, source_file)
    while lines and not lines[-1][0]:
        lines.pop()
    return Listing(language, "\n".join(line for line, _ in lines), tuple(number for _, number in lines))


def _mlir_lines(text: str, source_file: str | None) -> Lines:
    aliases: dict[str, Places] = {}
    code: list[str] = []
    locations: list[str] = []
    openers: list[int] = []
    for line in text.splitlines():
        if line.startswith("#loc"):
            name, _, location = line.partition(" = ")
            aliases[name] = _places(location, aliases)
            continue
        line, location = _without_locations(line)
        # An operation with regions has its location after the last of them.
        closes, opens = line.lstrip().startswith("}"), line.endswith("{")
        if closes and not opens and openers:
            locations[openers.pop()] = location
        elif opens and not closes:
            openers.append(len(code))
        code.append(_LIBRARY_PATH.sub(r'\1""', line))
        locations.append(location)
    places = {location: _places(location, aliases) for location in set(locations)}
    if not any(source_file in each for each in places.values()):
        kernels = (places[location] for line, location in zip(code, locations, strict=True) if "tt.func public" in line)
        source_file = next(iter(next(kernels, {})), None)
    return [(line, places[each].get(source_file or "", 0)) for line, each in zip(code, locations, strict=True)]


def _without_locations(line: str) -> tuple[str, str]:
    """The line, and the last location that it had. A string may hold brackets, or the word."""
    kept, location = [], ""
    depth = start = end = 0
    for token in _LOCATION_TOKEN.finditer(line):
        if token[0] == "loc(" and not depth:
            depth, start = 1, token.start()
            kept.append(line[end:start].rstrip())
        elif depth and not token[0].startswith('"'):
            depth += -1 if token[0] == ")" else 1
            if not depth:
                end = token.end()
                location = line[start:end]
    return "".join(kept) + ("" if depth else line[end:].rstrip()), location


def _places(location: str, aliases: dict[str, Places]) -> Places:
    """A call site is written as `callee at caller`, so the outermost comes last."""
    places: Places = {}
    for file, number, alias in _PLACE.findall(location):
        if number:
            places[file[1:-1]] = int(number)
        elif alias:
            places |= aliases.get(alias, {})
    return places


def _ptx_lines(text: str, source_file: str | None) -> Lines:
    paths = dict(_PTX_FILE.findall(text))
    first = _PTX_LOCATION.search(text, max(text.find(".entry"), 0))
    own = next((file for file, path in paths.items() if path == source_file), first[1] if first else "")
    own_name = PurePosixPath(paths.get(own, "")).name
    lines: Lines = []
    numbers: dict[tuple[str, ...], int] = {}
    number, in_debug_section, in_assembly = 0, False, False
    for line in text.splitlines():
        bare = line.strip()
        if bare in ("// begin inline asm", "// end inline asm"):
            in_assembly = "begin" in bare
        if in_debug_section or (bare.startswith(".section") and ".debug_" in bare):
            in_debug_section = not bare.endswith("}")
        elif location := _PTX_LOCATION.match(bare):
            # LLVM counts each line of inline assembly as one more line of the source.
            if in_assembly:
                continue
            here, caller = location.group(1, 2, 3), location.group(4, 5, 6)
            number = int(here[1]) if here[0] == own else 0
            if caller[0] is not None:
                number = numbers.get(caller, int(caller[1]) if caller[0] == own else 0) or number
            # Before Triton 3.9 the callers are only in a comment.
            elif "@[" in bare and (outermost := _PTX_CALLER.match(bare.rpartition("@[")[2])):
                number = int(outermost[2]) if outermost[1] == own_name else number
            numbers[here] = number
        elif label := _PTX_DEBUG_LABEL.match(bare):
            number = 0 if label[1] == "func_end" else number
        elif not bare.startswith(".file"):
            # The file that a failed assertion prints is spelled out in bytes.
            lines.append((_PTX_ASSERTED_FILE.sub(r"\1{...}", line.rstrip()), number if bare else 0))
    return lines
