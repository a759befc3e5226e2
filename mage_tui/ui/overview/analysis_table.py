"""What the panes that show an analysis share: waiting for it, and its failure."""

from mage_tui.snapshot import Analysis, Query
from mage_tui.ui.draw.spans import Line, centered_message
from mage_tui.ui.draw.table_layout import Item
from mage_tui.ui.session.background_read import Answer
from mage_tui.ui.widgets.table import Table


class AnalysisTable(Table[Item]):
    _answer: Answer[Query, Analysis] | None = None

    @property
    def analysis(self) -> Analysis | None:
        return self._answer.result if self._answer else None

    @property
    def is_empty(self) -> bool:
        """Not while the first answer is awaited."""
        return self._answer is not None and not self.items

    def items_of(self, analysis: Analysis) -> tuple[Item, ...]:
        raise NotImplementedError

    def why_empty(self, analysis: Analysis, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def update(self, answer: Answer[Query, Analysis] | None) -> None:
        if answer is not self._answer:
            self._answer = answer
            self.show(self.items_of(self.analysis) if self.analysis else ())

    def placeholder(self, width: int, height: int) -> list[Line]:
        if self.analysis:
            return self.why_empty(self.analysis, width, height)
        if self._answer and self._answer.error:
            return centered_message("No analysis", self._answer.error, width, height, "error bold")
        return centered_message("Reading the launches…", "", width, height, "muted")
