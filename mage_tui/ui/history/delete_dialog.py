"""Asks before sessions are deleted."""

from collections.abc import Callable
from typing import ClassVar

from textual.binding import Binding, BindingType

from mage_tui import text
from mage_tui.snapshot.browsing import Removal
from mage_tui.ui.draw.spans import Line, elide, joined, paragraph
from mage_tui.ui.history.history_panes import name_of
from mage_tui.ui.widgets.canvas import key_hints
from mage_tui.ui.widgets.dialogs import TextDialog
from mage_tui.ui.widgets.key_names import close_key, key_for


class DeleteDialog(TextDialog):
    """Only `y` agrees: Enter is pressed too easily."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "agree", "Delete", False, id="delete.yes"),
        Binding("n", "close", "Keep", False, id="delete.no"),
    ]

    def __init__(self, removals: list[Removal], delete: Callable[[list[Removal]], None]) -> None:
        self._removals, self._delete = removals, delete
        super().__init__("delete", self._question)
        self.pane.neighbours = key_hints((key_for("delete.yes", "y"), "delete"), (close_key(), "keep"))

    def _question(self, width: int) -> list[Line]:
        count, size = len(self._removals), text.size(sum(each.size_bytes for each in self._removals))
        what = "this session" if count == 1 else f"these {count:,} sessions"
        question = f"Delete {what} ({size})? That cannot be undone."
        if all(each.is_link for each in self._removals):
            question = f"Remove {what} from the history?"
        lines = [[], *paragraph(question, width, "bold"), []]
        for removal in self._removals:
            session = removal.entry.session
            parts = (
                (name_of(removal.entry), "triton"),
                (text.moment(session.started_at), "muted"),
                (session.command, ""),
            )
            lines.append(elide(joined(([(text.printable(words), style)] for words, style in parts), ("  ", "")), width))
            for remark in [*([f"# {session.annotation}"] if session.annotation else []), *removal.fates]:
                lines += [[("  ", ""), *line] for line in paragraph(remark, width - 2, "warning")]
        return [*lines, []]

    def action_agree(self) -> None:
        if self.is_active:
            self.action_close()
            self._delete(self._removals)
