"""Blocks as lines of a given width, each with its tone, for the terminal and the screen."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from mage_tui.report.text_table import Column, room_beside, tabulate, wrap
from mage_tui.report.verdict import verdict_words
from mage_tui.report.verdict.blocks import Block, Code, Facts, Grid, Heading, Sentence, summary
from mage_tui.text import printable
from mage_tui.verdicts import Verdict

LEAST_NEEDED_FIRST = ("Backend", "Time vs fastest", "95% interval")
LEAST_WIDTH = 16

Toned = tuple[str, str]


def render_text(verdict: Verdict, width: int = 120, *, whole: bool = True) -> str:
    lines = [line for line, _ in lines_of(summary(verdict, whole=whole), width)]
    return "\n".join([*wrap(verdict_words.headline(verdict), width), "", *lines])


def lines_of(blocks: Sequence[Block], width: int) -> list[Toned]:
    lines: list[Toned] = []
    for before, block in zip([None, *blocks], blocks, strict=False):
        is_joined = isinstance(before, Heading) or (isinstance(block, Sentence) and not isinstance(before, Code))
        lines += [("", "")] * (before is not None and not is_joined)
        lines += _lines(block, width)
    return lines


def _lines(block: Block, width: int) -> Iterator[Toned]:
    if isinstance(block, Heading):
        yield from ((line, f"{block.tone or 'accent'} bold") for line in wrap(block.words, width))
    elif isinstance(block, Sentence):
        yield from ((line, block.tone) for line in wrap(block.words, width))
    elif isinstance(block, Code):
        # With no indent of ours, so that it can be pasted.
        yield from ((printable(line.expandtabs(4)), "") for line in block.text.split("\n"))
    elif isinstance(block, Facts):
        indent = max(cell_len(label) for label, _ in block.pairs) + 2
        for label, value in block.pairs:
            for at, line in enumerate(wrap(value, max(width - indent, LEAST_WIDTH))):
                yield f"{'' if at else label:{indent}}{line}", "muted"
    else:
        yield from _grid(block, width)


def _grid(grid: Grid, width: int) -> Iterator[Toned]:
    """A last column of words wraps. Other columns give way in a narrow terminal, and then the names are cut."""
    columns = [
        Column(printable(title), [printable(row[at]) for row in grid.rows], title in grid.figures)
        for at, title in enumerate(grid.titles)
    ]
    prose = columns.pop() if not columns[-1].right_aligned else None
    wanted = min(prose.width, 2 * LEAST_WIDTH) if prose else -2
    for title in (*LEAST_NEEDED_FIRST, *["Speedup vs reference"] * ("Score" in grid.titles)):
        if room_beside(columns, width) < wanted:
            columns = [each for each in columns if each.title != title]
    if (short := wanted - room_beside(columns, width)) > 0:
        widest = max(columns, key=lambda each: (not each.right_aligned) * each.width)
        columns = [each.clipped(max(each.width - short, LEAST_WIDTH)) if each is widest else each for each in columns]
    tones = ["muted bold", *(grid.tones or [""] * len(grid.rows))]
    indent = width - room_beside(columns, width)
    for number, (line, tone) in enumerate(zip(tabulate(columns), tones, strict=True)):
        cell = "" if prose is None else prose.cells[number - 1] if number else prose.title
        for at, part in enumerate(wrap(cell, max(width - indent, LEAST_WIDTH))):
            start = "" if at else line
            yield f"{start}{' ' * (indent - cell_len(start))}{part}".rstrip(), tone
