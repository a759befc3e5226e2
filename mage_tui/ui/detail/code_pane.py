"""A variant's compiled code. Only the lines in view are highlighted, as PTX can run to tens of thousands."""

import re

from mage_tui import text
from mage_tui.records import Listing, Variant
from mage_tui.ui.detail.linked_lines_pane import LinkedLinesPane
from mage_tui.ui.draw.spans import Line, blank, centered_message, joined
from mage_tui.ui.session.background_read import Answer
from mage_tui.ui.widgets.canvas import key_hints
from mage_tui.ui.widgets.key_names import key_for

_TOKENS = re.compile(
    r"(?P<muted>//.*)|(?P<string>\"[^\"]*\")|(?P<triton>%[\w.#:]*\w)|(?P<transfer>[#!$][\w.]+)"
    r"|(?P<keyword>(?<![\w.])[a-z]\w*(?:\.[\w:]+)+|^\s*[a-z]\w*(?=[ ;]))|(?P<number>(?<![\w.])-?\d[\w.]*)"
)


def _highlighted(code: str) -> Line:
    line: Line = []
    position = 0
    for token in _TOKENS.finditer(code):
        line += [(code[position : token.start()], ""), (token[0], token.lastgroup or "")]
        position = token.end()
    return [*line, (code[position:], "")]


class CodePane(LinkedLinesPane):
    def __init__(self) -> None:
        super().__init__("code")
        self._answer: Answer[Variant, tuple[Listing, ...]] | None = None
        self._language: str | None = None
        self._listing: Listing | None = None
        self._lines: list[str] = []

    @property
    def _listings(self) -> tuple[Listing, ...]:
        return (self._answer.result if self._answer else None) or ()

    def update(self, answer: Answer[Variant, tuple[Listing, ...]] | None) -> None:
        if answer is not self._answer:
            self._answer = answer
            self._choose()

    def next_language(self) -> None:
        if self._listing:
            self._language = self._listings[(self._listings.index(self._listing) + 1) % len(self._listings)].language
            self._choose()

    def _choose(self) -> None:
        listings = self._listings
        self._listing = next((item for item in listings if item.language == self._language), next(iter(listings), None))
        self._lines = self._listing.text.rstrip("\n").split("\n") if self._listing else []
        origins = list(self._listing.source_lines[: len(self._lines)]) if self._listing else []
        self.load(origins + [0] * (len(self._lines) - len(origins)))

    def code_of(self, index: int) -> Line:
        return _highlighted(text.printable(self._lines[index].expandtabs(4).rstrip()))

    def placeholder(self, width: int, height: int) -> list[Line]:
        if self._answer is None:
            return centered_message("Reading…", "", width, height, "muted")
        reason = self._answer.error or "It is recorded only for Triton and Inductor kernels compiled for a GPU."
        return centered_message("No compiled code", reason, width, height)

    def heading(self) -> Line:
        if self._listing is None:
            return []
        tabs: list[Line] = [
            [
                (f"[{item.language.upper()}]", "accent bold")
                if item is self._listing
                else (item.language.upper(), "muted")
            ]
            for item in self._listings
        ]
        linked = f"{text.count(self.origins.count(self.linked_line))} from line {self.linked_line}"
        parts = [*tabs, key_hints((key_for("detail.code", "l"), "next")) if len(tabs) > 1 else []]
        return joined([[(linked, "muted")] if self.linked_line else [], *parts], blank(2))

    def footing(self) -> Line:
        return [(f"{text.count(self.cursor + 1)}/{text.count(len(self._lines))}", "muted")] if self._lines else []
