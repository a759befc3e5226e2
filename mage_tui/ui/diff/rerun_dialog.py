"""Asks before a program is run again."""

import shlex
from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType

from mage_tui import text
from mage_tui.ui.draw.spans import Line, fold, paragraph
from mage_tui.ui.widgets.canvas import key_hints
from mage_tui.ui.widgets.dialogs import TextDialog
from mage_tui.ui.widgets.key_names import close_key, key_for


class RerunDialog(TextDialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y,enter", "agree", "Run it", False, id="rerun.agree"),
        Binding("n", "close", "Cancel", False, id="rerun.cancel"),
    ]

    def __init__(self, argv: Sequence[str], folder: str, on_agreed: Callable[[], object]) -> None:
        self._argv, self._folder, self._on_agreed = argv, folder, on_agreed
        super().__init__("rerun", self._question)
        self.pane.neighbours = key_hints((key_for("rerun.agree", "y"), "run it"), (close_key(), "cancel"))

    def _question(self, width: int) -> list[Line]:
        """The command is shown whole, since the session may be someone else's."""
        consequence = "It gets this terminal's environment, and may overwrite what it wrote before."
        return [
            *paragraph("Run this again, and compare when it ends?", width, "bold"),
            [],
            *fold([(text.printable(shlex.join(self._argv)), "accent")], width),
            *fold([("in ", "muted"), (text.printable(self._folder), "")], width),
            [],
            *paragraph(consequence, width, "muted"),
        ]

    def action_agree(self) -> None:
        if self.is_active:
            self.action_close()
            self._on_agreed()
