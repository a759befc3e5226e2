"""Lines of styled text, measured in terminal cells. Text is never parsed, so it can never act as markup."""

import re
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.style import Style

from mage_tui.records import Kind
from mage_tui.text import printable

SpanStyle = str | Style
"""Theme roles and attributes, such as "accent bold"; "" is plain. Only the program's own output carries a Style."""
Span = tuple[str, SpanStyle]
Line = list[Span]
_HANGING = 4
_DOT: Span = (" · ", "muted")
COMMUNICATION_MARK = "⇄"
KIND_STYLES: dict[Kind, str] = {
    "triton": "triton",
    "inductor": "triton",
    "library": "",
    "communication": "transfer",
    "memcpy": "transfer",
    "memset": "transfer",
}
PHASE_STYLES = {
    "input": "good",
    "forward": "graph_low",
    "recompute": "number",
    "backward": "graph_high",
    "optimizer": "triton",
    "other": "muted",
}


def width_of(line: Iterable[Span]) -> int:
    return sum(cell_len(text) for text, _ in line)


def blank(width: int) -> Span:
    return " " * width, ""


def cut(line: Iterable[Span], start: int, stop: int) -> Line:
    """The cells from `start` to `stop`. Half of a wide character becomes a space."""
    kept: Line = []
    position = 0
    for text, style in line:
        end = position + cell_len(text)
        if position >= stop:
            break
        if end > start:
            if end > stop:
                text = set_cell_size(text, stop - position)
            if position < start:
                head = set_cell_size(text, start - position)
                text = text[len(head) :] if text.startswith(head) else " " + text[len(head) :]
            kept.append((text, style))
        position = end
    return kept


def elide(line: Line, width: int) -> Line:
    if width_of(line) <= width:
        return line
    kept = cut(line, 0, width - 1)
    return [*kept, ("…", kept[-1][1] if kept else "")] if width > 0 else []


def abridged(name: str) -> str:
    """Most of Inductor's prefix is the same in every name, and would crowd out the ops."""
    return re.sub(r"^triton_([a-z]{3})_fused_+", r"\1 ", name)


def bare_op(name: str) -> str:
    """Leave out the namespace that nearly every op has."""
    return re.sub(r"^aten(::|\.)", "", printable(name))


def shorten(name: str, width: int) -> str:
    """Leave out the middle: long kernel names often differ only at the end."""
    if cell_len(name) > width:
        name = abridged(name)
    length = cell_len(name)
    if length <= width:
        return name
    tail = "".join(text for text, _ in cut([(name, "")], length - width // 3, length))
    return f"{set_cell_size(name, max(0, width - 1 - width // 3))}…{tail}"


def tail(path: str, width: int) -> str:
    """Leave out the start: the end of a layer's path says the most."""
    if (length := cell_len(path)) <= width:
        return path
    return "…" + "".join(text for text, _ in cut([(path, "")], length - width + 1, length)).lstrip(".")


def fit(line: Line, width: int, *, right: bool = False) -> Line:
    """Exactly `width` cells."""
    spare = width - width_of(line)
    if spare <= 0:
        return elide(line, width) if spare else line
    return [blank(spare), *line] if right else [*line, blank(spare)]


def spread(left: Line, right: Line, width: int) -> Line:
    """One part at each edge. The left gives way."""
    right = elide(right, width)
    return [*fit(left, max(0, width - width_of(right))), *right]


def joined(parts: Iterable[Line], separator: Span = _DOT) -> Line:
    line: Line = []
    for part in parts:
        if part:
            line += [separator, *part] if line else part
    return line


def drop_parts(line: Line, width: int) -> Line:
    """Leave out the last parts of a joined line until it fits: half of a legend explains nothing."""
    while width_of(line) > width and _DOT in line:
        line = line[: len(line) - 1 - line[::-1].index(_DOT)]
    return line


def fold(line: Sequence[Span], width: int) -> list[Line]:
    """Break at the edge, as a terminal does."""
    rows: list[Line] = [[]]
    room = width = max(2, width)
    for text, style in line:
        while cell_len(text) > room:
            head = set_cell_size(text, room)
            if not text.startswith(head):
                head = head[:-1]
            rows[-1].append((head, style))
            rows.append([])
            text, room = text[len(head) :], width
        rows[-1].append((text, style))
        room -= cell_len(text)
    return rows


def fold_code(code: Line, width: int) -> list[Line]:
    """Break after a space where one is near the edge, and go on under the line's own start."""
    plain = "".join(text for text, _ in code)
    indent = min(len(plain) - len(plain.lstrip()) + _HANGING, width // 2)
    rows: list[Line] = []
    start, end = 0, width_of(code)
    while start < end or not rows:
        room = max(2, width - indent * bool(rows))
        row = fold(cut(code, start, start + room + 2), room)[0]
        whole_words = cell_len(re.sub("[^ ]*$", "", "".join(text for text, _ in row)))
        if start + width_of(row) < end and whole_words > room // 2:
            row = cut(row, 0, whole_words)
        start += width_of(row)
        rows.append([blank(indent), *row] if rows else row)
    return rows


def wrap(line: Line, width: int) -> list[Line]:
    """Break between words, and inside those longer than a row. A figure keeps its unit."""
    rows: list[Line] = [[]]
    room = width = max(2, width)
    for text, style in line:
        for word in re.findall(r"[^ ]*\d (?:[nµm]?s|[kMGT]?B)\b[^ ]* *|[^ ]+ *| +", text):
            for piece in chop_cells(word, width) if cell_len(word.rstrip()) > width else [word]:
                if cell_len(piece.rstrip()) > max(0, room):
                    rows.append([])
                    room = width
                rows[-1].append((piece, style))
                room -= cell_len(piece)
    return [cut(row, 0, width) for row in rows]


def paragraph(text: str, width: int, style: SpanStyle = "") -> list[Line]:
    """Text from anywhere, made printable and wrapped."""
    return wrap([(printable(text), style)], width)


def labelled(label: Line, value: Line, indent: int, width: int) -> list[Line]:
    """A label, with its value wrapped beside it."""
    return [[*fit([] if at else label, indent), *row] for at, row in enumerate(wrap(value, width - indent))]


def clip(lines: list[Line], height: int, width: int) -> list[Line]:
    """At most `height` lines, with a mark where some were left out."""
    if len(lines) <= height or height <= 0:
        return lines[: max(0, height)]
    return [*lines[: height - 1], [*cut(lines[height - 1], 0, width - 1), ("…", "muted")]]
