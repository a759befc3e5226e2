"""The panes of a comparison: its verdict, its kernels, and what changed in one of them."""

from collections.abc import Callable
from operator import attrgetter

from mage_tui import text
from mage_tui.report.diff import diff_words as words
from mage_tui.report.diff.diff_words import hunks
from mage_tui.snapshot.comparison import Comparison, KernelChange, ShapeChange, SourceLine, Verdict
from mage_tui.ui.draw.spans import (
    Line,
    blank,
    cut,
    elide,
    fit,
    fold_code,
    joined,
    labelled,
    paragraph,
    shorten,
    width_of,
)
from mage_tui.ui.widgets.bars import BADGE, WrappingHeader
from mage_tui.ui.widgets.canvas import TextPane, centered_message, key_for, key_hints
from mage_tui.ui.widgets.table import Column, Table

_BADGES: dict[Verdict, tuple[str, str]] = {
    "faster": ("▼", "good"),
    "slower": ("▲", "error"),
    "noise": ("·", "muted"),
    "new": ("+", "warning"),
    "gone": ("-", "good"),
    "reshaped": ("◇", "warning"),
    "unranked": ("·", "muted"),
}
_MOST_SHAPES = 200
_MEANINGS: dict[Verdict, str] = {
    "new": "Only the new run has it.",
    "gone": "Only the old run has it.",
    "reshaped": "It ran on different shapes, so its times do not say whether it got faster.",
    "unranked": "Its times cannot be compared.",
}
_STYLES = {"-": "error", "+": "good"}


def _badge(verdict: Verdict) -> Line:
    glyph, style = _BADGES[verdict]
    return [(f"{glyph} {verdict}", style)]


def warning_lines(comparison: Comparison, width: int) -> list[Line]:
    messages = [comparison.obstacle, *(each.message for each in comparison.warnings)]
    return [
        line
        for message in filter(None, messages)
        for line in labelled([(" !", "warning bold")], [(text.printable(message), "warning")], 3, width - 1)
    ]


class DiffHeader(WrappingHeader):
    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self._comparison = comparison

    def update(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self.on_resize()
        self.redraw()

    def draw(self, width: int, height: int) -> list[Line]:
        comparison, total = self._comparison, self._comparison.judged
        glyph, style = _BADGES[total.verdict] if total and total.verdict != "noise" else ("", "")
        verdict = f"{glyph} {words.headline(comparison)}".strip()
        badge = BADGE if width_of(BADGE) + len(verdict) <= width else [blank(1)]
        lines = labelled(badge, [(verdict, f"{style} bold")], width_of(badge), width)
        if second := words.second_line(comparison):
            lines.append(elide([blank(1), (second, "")], width))
        for label, side in (("old", comparison.old), ("new", comparison.new)):
            about = joined([(fact, "" if at else "accent")] for at, fact in enumerate(words.side_facts(side)))
            lines.append(elide([(f" {label}  ", "muted"), *about], width))
        if scope := words.scope(comparison):
            lines.append(elide([blank(1), (text.printable(scope), "accent")], width))
        warnings, most = warning_lines(comparison, width), max(2, self.app.size.height // 8)
        if len(warnings) > most:
            more: Line = [("… ", "warning"), *key_hints((key_for("diff.notes", "n"), "more"))]
            warnings[most - 1 :] = [[*cut(warnings[most - 1], 0, width - width_of(more) - 1), *more]]
        return lines + warnings


def _effect(kernel: KernelChange, width: int, greatest: float) -> Line:
    """With room, a bar that grows to the left for a gain and to the right for a loss."""
    effect = kernel.effect or 0
    style = "muted" if kernel.verdict == "noise" or not effect else "good" if effect < 0 else "error"
    line = fit([(words.signed(kernel.effect), style)], 8, right=True)
    if (half := (width - 10) // 2) >= 3:
        bar = "━" * round(half * abs(effect) / greatest)
        left, right = (bar, "") if effect < 0 else ("", bar)
        line += [(" " + left.rjust(half), style), ("│", "border"), (right, style)]
    return fit(line, width)


def _columns(comparison: Comparison) -> list[Column[KernelChange]]:
    greatest = max((abs(each.effect or 0) for each in comparison.kernels), default=0)
    # A bar of full length must not make much of a tenth of a percent.
    greatest = max(greatest, 0.05)

    def figure(
        field: str, title: str, width: int, priority: int, order: Callable[[KernelChange], float | None]
    ) -> Column[KernelChange]:
        def cell(kernel: KernelChange, _: int) -> Line:
            is_quiet = kernel.verdict == "noise" or field == "noise"
            return [(getattr(words.cells_of(kernel), field), "muted" if is_quiet else "")]

        return Column(field, width, cell, order, priority=priority, title=title)

    def name(kernel: KernelChange, width: int) -> Line:
        return [(shorten(text.printable(kernel.name), width), "triton" if kernel.kind == "triton" else "")]

    def changed(kernel: KernelChange, _: int) -> Line:
        topics = [*(["source"] if kernel.source else []), *map(words.change_label, kernel.changes)]
        return [(text.printable(", ".join(topics)), "accent")]

    unit = "/step" if comparison.basis == "step" else ""
    longest = max((len(each.name) for each in comparison.kernels), default=0)
    named = Column("kernel", 20, name, attrgetter("name"), numeric=False, elastic=True, comfort=(min(longest, 44), 3))
    calls = figure("calls", "calls", 19, 0, attrgetter("new_calls"))
    changes = Column("changed", 14, changed, numeric=False, priority=3, stretch=12)
    if all(each.verdict == "unranked" for each in comparison.kernels):
        return [named, calls, changes]
    return [
        named,
        Column("verdict", 10, lambda kernel, _: _badge(kernel.verdict), attrgetter("verdict"), False, 9),
        Column("effect", 8, lambda kernel, width: _effect(kernel, width, greatest), _size, priority=8, stretch=14),
        figure("old", f"old{unit}", 10, 6, lambda kernel: kernel.time.old_ns if kernel.time else None),
        figure("new", f"new{unit}", 10, 6, lambda kernel: kernel.time.new_ns if kernel.time else None),
        figure("change", "change", 8, 7, lambda kernel: kernel.time.change if kernel.time else None),
        figure("noise", "noise", 7, 4, lambda kernel: kernel.time.noise if kernel.time else None),
        figure("old_call", "old/call", 10, 2, attrgetter("old_call_ns")),
        figure("new_call", "new/call", 10, 2, attrgetter("new_call_ns")),
        changes,
    ]


def _size(kernel: KernelChange) -> float | None:
    return None if kernel.effect is None else abs(kernel.effect)


class DiffTable(Table[KernelChange]):
    def __init__(self, comparison: Comparison) -> None:
        super().__init__("kernels", _columns(comparison), attrgetter("key"))
        self._comparison = comparison
        self.filter_text = ""

    def set_filter(self, wanted: str) -> None:
        self.filter_text, wanted = wanted, wanted.casefold()
        kernels = self._comparison.kernels
        self.show([each for each in kernels if wanted in f"{each.name} {each.full_name} {each.verdict}".casefold()])

    def heading(self) -> Line:
        if self.filter_text:
            return [(f"/{text.printable(self.filter_text)}", "accent")]
        verdicts = [each.verdict for each in self._comparison.kernels]
        return joined(
            [(f"{verdicts.count(each)} {each}", style)] for each, (_, style) in _BADGES.items() if each in verdicts
        )

    def footing(self) -> Line:
        basis = "per step" if self._comparison.basis == "step" else "per call"
        return (
            [(f"GPU time, compared {basis}" if self._comparison.step_time else f"compared {basis}", "muted")]
            if self._comparison.total
            else []
        )

    def placeholder(self, width: int, height: int) -> list[Line]:
        return centered_message("No kernel matches." if self.filter_text else "No kernels.", "", width, height)


class ChangesPane(TextPane):
    def __init__(self) -> None:
        super().__init__("changes")
        self._kernel: KernelChange | None = None

    def update(self, kernel: KernelChange | None) -> None:
        self._kernel, self.top = kernel, 0
        self.redraw()

    def heading(self) -> Line:
        return [(shorten(text.printable(self._kernel.name), max(8, self.size.width - 22)), "")] if self._kernel else []

    def text_lines(self, width: int) -> list[Line]:
        if (kernel := self._kernel) is None:
            return []
        entries = [*self._times(kernel)]
        for change in kernel.changes:
            old, new = (text.printable(each or "none") for each in (change.old, change.new))
            entries.append((text.printable(words.change_label(change)), [(old, ""), (" → ", "muted"), (new, "bold")]))
        if kernel.source:
            entries.append(("source", [(words.what_changed(kernel)[0].removeprefix("source "), "bold")]))
        indent = min(max(len(label) for label, _ in entries) + 2, 20)
        lines = [line for label, value in entries for line in labelled([(label, "accent")], value, indent, width)]
        lines += [[], *(line for shape in kernel.shapes[:_MOST_SHAPES] for line in _shape_lines(shape, width))]
        if len(kernel.shapes) > _MOST_SHAPES:
            lines.append([(f"… {len(kernel.shapes) - _MOST_SHAPES:,} more shapes", "muted")])
        return lines + ([[], *paragraph(kernel.full_name, width, "muted")] if kernel.full_name != kernel.name else [])

    def _times(self, kernel: KernelChange) -> list[tuple[str, Line]]:
        cells = words.cells_of(kernel)
        about = _MEANINGS.get(kernel.verdict) or f"{cells.change}, where noise is {cells.noise}"
        if kernel.time is None and kernel.verdict != "unranked":
            about += " It is left out of the total."
        entries: list[tuple[str, Line]] = [("verdict", [*_badge(kernel.verdict), (f"  {about}", "")])]
        if kernel.verdict != "unranked":
            entries.append(("per call", [(words.from_to(cells.old_call, cells.new_call), "")]))
        return entries


def _shape_lines(shape: ShapeChange, width: int) -> list[Line]:
    calls = f"{text.count(shape.old_calls)} → {text.count(shape.new_calls)} calls"
    figures: Line = [(calls, "muted")]
    if shape.verdict != "unranked":
        times = f"  {words.from_to(text.duration(shape.old_call_ns), text.duration(shape.new_call_ns))}  "
        figures = [*_badge(shape.verdict), (times, ""), *figures]
    return [*paragraph(shape.label, width), elide([blank(2), *figures], width)]


class SourceDiffPane(TextPane):
    def __init__(self) -> None:
        super().__init__("source")
        self._kernel: KernelChange | None = None
        self._is_whole = False
        self._laid_out: tuple[int, list[Line]] | None = None

    def update(self, kernel: KernelChange | None) -> None:
        self._kernel, self._laid_out, self.top = kernel, None, 0
        self.redraw()

    def toggle_whole(self) -> None:
        self._is_whole = not self._is_whole
        self.update(self._kernel)

    def heading(self) -> Line:
        if not self._kernel or not self._kernel.source:
            return []
        hint = key_hints((key_for("diff.whole_source", "a"), "changed lines" if self._is_whole else "all lines"))
        return joined([hint, [(shorten(text.printable(self._kernel.name), self.size.width // 2), "")]])

    def text_lines(self, width: int) -> list[Line]:
        if self._kernel is None:
            return []
        if not self._kernel.source:
            return paragraph(_why_none(self._kernel), width, "muted")
        if self._laid_out is None or self._laid_out[0] != width:
            self._laid_out = width, self._listing(self._kernel.source, width)
        return self._laid_out[1]

    def _listing(self, source: tuple[SourceLine, ...], width: int) -> list[Line]:
        digits = len(str(max(each.new_line or each.old_line or 0 for each in source)))
        lines: list[Line] = []
        for hunk in [list(source)] if self._is_whole else hunks(source):
            lines += [[("…".rjust(digits), "muted")]] if lines else []
            for line in hunk:
                style = _STYLES.get(line.mark, "")
                code: Line = [(text.printable(line.text.removesuffix("\r").expandtabs(4)), style)]
                first, *rest = fold_code(code, width - digits - 3)
                number = f"{line.new_line or line.old_line or '':>{digits}} "
                lines.append([(number, style or "muted"), (f"{line.mark} ", f"{style} bold"), *first])
                lines += ([blank(digits + 3), *row] for row in rest)
        return lines


def _why_none(kernel: KernelChange) -> str:
    if kernel.kind not in ("triton", "inductor"):
        return "Source is recorded only for Triton kernels."
    if kernel.verdict in ("new", "gone"):
        return "Only one run has this kernel."
    return "No change was recorded in its source. That does not cover the functions that it calls."
