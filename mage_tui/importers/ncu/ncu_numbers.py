"""The numbers of ncu's CSV, which it writes in the user's locale and, unless told not to, in scaled units."""

import math
import re
from collections.abc import Iterable

from mage_tui.errors import InvalidFile

EXPORT = "LC_ALL=C ncu --import REPORT --csv --page raw --print-units base"

_SPACERS = re.compile("(?<=[0-9])[ '\u2019\u00a0\u2009\u202f](?=[0-9]{3})")
_NOT_MEASURED = re.compile(r"|-|(?:\(!\) *)?(?:n/a|-?nan|-?inf|no data)", re.IGNORECASE)
_INSTANCES = re.compile(r" \(.*\)$")
_TIMES = {"n": 1.0, "u": 1e3, "µ": 1e3, "μ": 1e3, "m": 1e6, "": 1e9}
_PREFIXES = {"": 1.0} | {letter: 1000.0**power for power, letter in enumerate("KMGTP", 1)} | {"k": 1e3}
_TIME = re.compile(r"([nuµμm]?)s(?:econds?)?")
_COUNT = re.compile(r"([kKMGTP]?)(?:bytes?|B|inst|cycles?|sectors?|hz|)")
_UNSCALED = ("%", "block", "thread", "register", "warp", "SM")


def _grammar(point: str, group: str) -> re.Pattern[str]:
    """Groups of two are India's."""
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+|[1-9][0-9]?(?:[{group}][0-9]{{2}})+[{group}][0-9]{{3}}"
    return re.compile(rf"[-+]?(?:{whole})(?:[{point}][0-9]+)?(?:[eE][-+]?[0-9]{{1,3}})?")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


class Numbers:
    """Learns a file's decimal mark from the cells that can be read in only one way, and never guesses it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._point: str | None = None
        self._shown_by = ""

    def learn(self, cells: Iterable[tuple[str, str]], line: int) -> None:
        """`cells` are values with their units."""
        if self._point is not None:
            return
        for cell, unit in cells:
            plain = _plain(cell)
            fitting = [point for point, grammar in _GRAMMARS.items() if grammar.fullmatch(plain)]
            if len(fitting) == 2 and unit in ("ns", "nsecond"):
                # ncu's clock has no fractions of a nanosecond.
                fitting = [point for point in fitting if point not in plain]
            if len(fitting) == 1:
                self._point, self._shown_by = fitting[0], f"{cell!r} on line {line:,}"
                return

    def value(self, cell: str, unit: str, metric: str, line: int) -> float | None:
        """Parses a cell into nanoseconds, bytes or a plain count, or None if ncu has no value."""
        plain = _plain(cell)
        if _NOT_MEASURED.fullmatch(plain):
            return None
        readings = {point: _read(plain, point) for point, grammar in _GRAMMARS.items() if grammar.fullmatch(plain)}
        is_time = _TIME.fullmatch(unit) is not None
        scale = _scale(unit) if not unit or is_time == ("time_duration" in metric) else None
        number = readings.get(self._point or next(iter(readings), ""))
        if not readings:
            problem = "is not a number"
        elif number is None:
            problem = f"does not have the decimal mark of {self._shown_by}"
        elif self._point is None and len(set(readings.values())) > 1:
            either = " or ".join(f"{each:g}" for each in sorted(readings.values()))
            problem = f"is ambiguous: it may be {either}, and no other number shows the file's decimal mark"
        elif scale is None:
            problem = f"has the unknown unit {unit[:20]!r}"
        elif not (math.isfinite(number * scale) and number >= 0):
            problem = "is out of range"
        else:
            return number * scale
        raise InvalidFile(
            f"{self._name}, line {line:,}: {metric}, {cell[:40]!r}, {problem}.",
            f"Import the .ncu-rep itself, or export it with `{EXPORT}`.",
        )


def is_scaled(unit: str) -> bool:
    return _scale(unit.partition("/")[0]) not in (1, None)


def _plain(cell: str) -> str:
    return _SPACERS.sub("", _INSTANCES.sub("", cell.strip()))


def _read(plain: str, point: str) -> float:
    return float(plain.replace("," if point == "." else ".", "").replace(",", "."))


def _scale(unit: str) -> float | None:
    """A rate comes out per second. Some exports have no units, and are then in base units."""
    above, _, below = unit.strip().partition("/")
    per_second = 1e9 / _TIMES[per[1]] if (per := _TIME.fullmatch(below)) else 1.0
    if time := _TIME.fullmatch(above):
        return _TIMES[time[1]]
    if count := _COUNT.fullmatch(above):
        return _PREFIXES[count[1]] * per_second
    return 1.0 if above in _UNSCALED else None
