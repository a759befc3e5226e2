"""Cuts ncu's CSV into launches, and reads its numbers.

The raw page has a row for each launch, and the details page a row for each metric. Numbers are in the user's locale
and, unless ncu is told otherwise, in scaled units.
"""

import codecs
import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from mage_tui.errors import FileError, InvalidFile, MageError
from mage_tui.importers.ncu.ncu_metrics import known_name
from mage_tui.importers.nsight_tools import cure_for
from mage_tui.importers.refusals import NoLaunches

EXPORT = "LC_ALL=C ncu --import REPORT --csv --page raw --print-units base"

_SPACERS = re.compile("(?<=[0-9])[ '\u2019\u00a0\u2009\u202f](?=[0-9]{3})")
_NOT_MEASURED = re.compile(r"|-|(?:\(!\) *)?(?:n/a|-?nan|-?inf|no data)", re.IGNORECASE)
_INSTANCES = re.compile(r" \(.*\)$")
_TIMES = {"n": 1.0, "u": 1e3, "µ": 1e3, "μ": 1e3, "m": 1e6, "": 1e9}
_PREFIXES = {"": 1.0} | {letter: 1000.0**power for power, letter in enumerate("KMGTP", 1)} | {"k": 1e3}
_TIME = re.compile(r"([nuµμm]?)s(?:econds?)?")
_COUNT = re.compile(r"([kKMGTP]?)(?:bytes?|B|inst|cycles?|sectors?|hz|)")
_UNSCALED = ("%", "block", "thread", "register", "warp", "SM")

LONGEST_LINE = 8 << 20
MOST_LAUNCHES = 200_000
_TITLES = [
    re.compile(rf'([,;\t]) *"? *{title} *"? *(?:\1|$)|{title} *"? *([,;\t])', re.IGNORECASE)
    for title in ("Process ID", "Kernel Name")
]
_AFTER_OUTPUT = re.compile(r'(?<=[^,;"\s]) *(?="?\bID"?[,;\t]"?Process ID)')
"""Where a header begins, on a line that the program left unfinished."""
_MESSAGE = re.compile(r"==[A-Z]+==")
_FACTS = ("id", "process id", "process name", "kernel name", "stream", "block size", "grid size", "device", "cc")
_OF_A_METRIC = ("metric name", "metric unit", "metric value")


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


@dataclass
class Result:
    """One launch, still as text: the decimal mark may show only later in the file."""

    line: int
    facts: dict[str, str]
    """By the column's title in lower case."""
    cells: dict[str, tuple[str, str, int]] = field(default_factory=dict)
    """By metric: its value, unit and line."""


def encoding_of(head: bytes) -> str:
    """PowerShell's `>` writes UTF-16."""
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def delimiter_of_header(line: str) -> str | None:
    """Returns the delimiter if the line has the titles that every page has, in any order and case."""
    if "kernel name" not in line.lower():
        return None
    process, kernel = (title.search(line.rstrip("\r\n")) for title in _TITLES)
    return kernel[1] or kernel[2] if process and kernel else None


def _row_pattern(delimiter: str, id_place: int) -> re.Pattern[str]:
    """Matches a line whose ID is a number, or empty as in the row of units. Other lines are the program's output."""
    before = rf'(?:(?:"[^"]*+"|[^"{delimiter}])*+{delimiter}){{{id_place}}}'
    return re.compile(rf'{before} *"? *[0-9.,]* *"? *(?:{delimiter}{"|$" if id_place else ""})')


class Page:
    def __init__(self, path: Path, name: str, numbers: Numbers) -> None:
        self._path, self._name, self._numbers = path, name, numbers
        self._line, self._has_ended_line = 0, True
        self._words: list[str] = []

    def results(self, progress: Callable[[float], None]) -> list[Result]:
        results: list[Result] = []
        try:
            with self._path.open("rb") as file:
                size = self._path.stat().st_size or 1
                for result in self._results(self._lines(file)):
                    results.append(result)
                    progress(min(file.tell() / size, 1) if not file.closed else 1)
                    if len(results) > MOST_LAUNCHES:
                        raise MageError(f"{self._name} has over {MOST_LAUNCHES:,} launches, the limit.", "Split it.")
        except OSError as error:
            raise FileError(f"Cannot read {self._name}: {error.strerror}.") from error
        except csv.Error as error:
            raise self._damaged(str(error)) from error
        if not results:
            said = " ".join(["ncu said:", *self._words[:3]]) if self._words else f"Export it with `{EXPORT}`."
            raise NoLaunches(f"{self._name} holds no launches. {cure_for(said) or said}")
        return results

    def _lines(self, file: BinaryIO) -> Iterator[str]:
        encoding = encoding_of(file.read(2))
        file.seek(0)
        lines = io.TextIOWrapper(file, encoding, errors="replace")
        while line := lines.readline(LONGEST_LINE):
            self._line, self._has_ended_line = self._line + 1, line.endswith(("\n", '"'))
            if len(line) == LONGEST_LINE:
                raise self._damaged(f"it is longer than {LONGEST_LINE >> 20} MiB")
            if not _MESSAGE.match(line):
                yield line
            elif not line.startswith("==PROF=="):
                self._words = [*self._words[:2], line.strip()[:300]]

    def _results(self, lines: Iterator[str]) -> Iterator[Result]:
        """Each line is parsed by itself, so that a stray quote in the program's output swallows nothing."""
        titles: list[str] = []
        units: list[str] | None = None
        results: dict[tuple[str, str], Result] = {}
        for line in lines:
            if found := delimiter_of_header(line):
                start = _AFTER_OUTPUT.search(line)
                delimiter, units, results = found, None, {}
                titles = [title.lower() for title in self._cells(line[start.end() if start else 0 :], delimiter)]
                while not titles[-1]:
                    titles.pop()
                places = {title: titles.index(title) for title in (*_FACTS, *_OF_A_METRIC) if title in titles}
                if not places.keys() >= {"process id", "kernel name"}:
                    titles = []
                    continue
                if "id" not in places:
                    raise InvalidFile(
                        f"{self._name} is a summary, without single launches.", f"Export it with `{EXPORT}`."
                    )
                row = _row_pattern(delimiter, places["id"])
                continue
            if not titles or not row.match(line):
                if titles and places["id"] and not self._has_ended_line and delimiter in line:
                    raise self._damaged("it ends inside a row")
                continue
            cells = self._cells(line, delimiter)
            if not cells[places["id"]]:
                if "metric value" not in places and units is None and (any(cells) or line.startswith('"')):
                    units = cells + [""] * len(titles)
                continue
            if len(cells) < (max(places.values()) + 1 if "metric value" in places else len(titles)):
                if line.startswith('"') or len(cells) > places["kernel name"]:
                    raise self._damaged(f"it has only {len(cells):,} of the {len(titles):,} columns")
                continue
            facts = {title: cells[place] for title, place in places.items()}
            if "metric value" in places:
                # A spreadsheet may have sorted a launch's rows apart.
                if (launch := (facts["id"], facts["process id"])) not in results:
                    yield results.setdefault(launch, Result(self._line, facts))
                result = results[launch]
                metrics = [(facts.get("metric name", ""), facts["metric value"], facts.get("metric unit", ""))]
            elif units is None:
                raise self._damaged("no row of units comes before it")
            elif any(cells[len(titles) :]):
                raise self._damaged(f"it has more than the {len(titles):,} columns")
            else:
                yield (result := Result(self._line, facts))
                metrics = [each for each in zip(titles, cells, units, strict=False) if "__" in each[0]]
            self._numbers.learn(((value, unit) for _, value, unit in metrics), self._line)
            for name, value, unit in metrics:
                if value and (known := known_name(name, unit)):
                    result.cells.setdefault(known, (value, unit, self._line))

    def _cells(self, line: str, delimiter: str) -> list[str]:
        cells = next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True))
        if line.count('"') % 2 and not self._has_ended_line:
            raise self._damaged("it ends inside a cell")
        return [cell.strip() for cell in cells]

    def _damaged(self, why: str) -> MageError:
        return InvalidFile(f"{self._name} is cut off or damaged at line {self._line:,}: {why}.", "Export it again.")
