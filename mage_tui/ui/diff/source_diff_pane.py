"""A kernel's source in two runs, as one listing."""

from mage_tui import text
from mage_tui.report.diff.diff_words import hunks
from mage_tui.snapshot.comparison import KernelChange, SourceLine
from mage_tui.ui.draw.spans import Line, blank, fold_code, joined, paragraph, shorten
from mage_tui.ui.widgets.canvas import TextPane, key_hints
from mage_tui.ui.widgets.key_names import key_for

_STYLES = {"-": "error", "+": "good"}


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
