"""A session's warnings, notes and unfinished launches, in full."""

from mage_tui import text
from mage_tui.ui.draw.spans import Line, labelled
from mage_tui.ui.session.header import notice_lines
from mage_tui.ui.session.in_flight_lines import full_lines
from mage_tui.ui.session.poller import SessionPoller
from mage_tui.ui.widgets.dialogs import TextDialog


class NotesDialog(TextDialog):
    def __init__(self, poller: SessionPoller) -> None:
        self._poller = poller
        super().__init__("notes", self._notes)

    def on_mount(self) -> None:
        self._poller.listeners.append(self.on_resize)

    def on_unmount(self) -> None:
        self._poller.listeners.remove(self.on_resize)

    def _notes(self, width: int) -> list[Line]:
        lines, answer = notice_lines(self._poller, width), self._poller.analysis_now
        for note in answer.result.notes if answer and answer.result else ():
            lines += labelled([(" ·", "muted")], [(text.printable(note), "")], 3, width - 1)
        if unfinished := full_lines(self._poller.snapshot, width):
            lines = [*unfinished, *([[]] if lines else []), *lines]
        return lines or [[("Nothing to note.", "muted")]]
