"""A kernel's source, highlighted in the theme's colours."""

from functools import lru_cache

from mage_tui import text
from mage_tui.records import Kernel, Source
from mage_tui.ui.detail.linked_lines_pane import LinkedLinesPane
from mage_tui.ui.draw.spans import Line, paragraph

_STYLES = (
    (("Comment",), "muted"),
    (("Keyword",), "keyword"),
    (("Operator", "Word"), "keyword"),
    (("Literal", "String"), "string"),
    (("Literal", "Number"), "number"),
    (("Name", "Function"), "triton bold"),
    (("Name", "Decorator"), "transfer"),
    (("Name", "Builtin"), "triton"),
)


@lru_cache(8)
def highlighted_lines(source: Source) -> list[Line]:
    code = "\n".join(text.printable(line.removesuffix("\r").expandtabs(4)) for line in source.text.rstrip().split("\n"))
    lines: list[Line] = [[]]
    # Pygments is slow to load, and the first frame does not need it.
    from rich.syntax import Syntax

    lexer = Syntax(code, "python").lexer
    for token, characters in lexer.get_tokens(code) if lexer else [((), code + "\n")]:
        style = next((style for kind, style in _STYLES if token[: len(kind)] == kind), "")
        first, *rest = characters.split("\n")
        lines[-1].append((first, style))
        lines += [[(part, style)] for part in rest]
    return lines[:-1]  # The lexer ends the last line too.


class SourcePane(LinkedLinesPane):
    def __init__(self) -> None:
        super().__init__("source")
        self._kernel: Kernel | None = None
        self._lines: list[Line] = []

    def update(self, kernel: Kernel | None) -> None:
        if kernel != self._kernel:
            source = kernel.source if kernel else None
            self._kernel, self._lines = kernel, highlighted_lines(source) if source else []
            self.load(range(source.line, source.line + len(self._lines)) if source else ())

    def heading(self) -> Line:
        if self._kernel is None or (source := self._kernel.source) is None:
            return []
        # The end of a path says more than its start.
        place, room = text.printable(f"{source.file}:{source.line}"), max(8, self.size.width - 18)
        return [(place if len(place) <= room else "…" + place[1 - room :], "")]

    def footing(self) -> Line:
        first, in_view, length = self.extent()
        return [(f"↓ {length - first - in_view} more", "muted")] if first + in_view < length else []

    def code_of(self, index: int) -> Line:
        return self._lines[index]

    def placeholder(self, width: int, height: int) -> list[Line]:
        if self._kernel is None:
            return []
        if self._kernel.kind in ("triton", "inductor"):
            return paragraph("Its source was not recorded.", width, "muted")
        return paragraph("Source is recorded only for Triton kernels.", width, "muted")
