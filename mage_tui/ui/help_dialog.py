"""The help, written from the bindings themselves so that it cannot drift from them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

from textual.binding import Binding, BindingType
from textual.screen import Screen

from mage_tui.report.columns import MIXED_MARK
from mage_tui.snapshot.estimate_marks import AT_LEAST, AT_MOST, ROUGH
from mage_tui.ui.detail.detail_screen import DetailScreen
from mage_tui.ui.diff.diff_screen import DiffScreen
from mage_tui.ui.draw.spans import COMMUNICATION_MARK, Line, blank, fit, labelled
from mage_tui.ui.history.history_screen import HistoryScreen
from mage_tui.ui.history.kernel_history_screen import KernelHistoryScreen
from mage_tui.ui.overview.overview_screen import OverviewScreen
from mage_tui.ui.timeline.timeline_screen import TimelineScreen
from mage_tui.ui.widgets.canvas import Pane
from mage_tui.ui.widgets.dialogs import TextDialog
from mage_tui.ui.widgets.paned_screen import PanedScreen

_KEY_WIDTH = 15
_MARKS = (
    ("-", "Unknown. It never means zero"),
    (MIXED_MARK, "Differs between calls; the top variant's value is shown"),
    (f"{AT_MOST} {AT_LEAST}", "At most, at least: from a bound on the cost, or from only some calls"),
    (f"{ROUGH} ○", "From sampling, an estimate, a bound, a share of an op's cost, or a survey"),
    (COMMUNICATION_MARK, "Communication. Its time includes waiting, so no saving is computed"),
    ("tuning only", "Ran only as a tuning trial or a cache flush, which calls and times leave out"),
)
Section = tuple[str, Sequence[tuple[str, str]]]
_SCREENS: dict[type[Screen[Any]], str] = {
    OverviewScreen: "Session",
    TimelineScreen: "Timeline",
    DetailScreen: "Details",
    DiffScreen: "Diff",
    KernelHistoryScreen: "Across runs",
    HistoryScreen: "History",
}


def help_for(
    screen: Screen[Any],
    leading: Mapping[str, Sequence[BindingType]],
    everywhere: Sequence[BindingType],
    key_name: Callable[[Binding], str],
    rebound: Mapping[str, Sequence[str]],
) -> TextDialog:
    """Lists the keys. Those of the screen in front come first, since a small terminal shows no others."""
    groups = {**leading, _SCREENS.get(type(screen), "This screen"): screen.BINDINGS, "Everywhere": everywhere}
    groups |= {"Panes": PanedScreen.BINDINGS, "Moving": Pane.BINDINGS}
    groups |= {title: each.BINDINGS for each, title in _SCREENS.items()}
    listed: set[str | None] = set()

    def describe(bindings: Sequence[BindingType]) -> list[tuple[str, str]]:
        """Keys that several screens share are listed once, and those that mean the same on one line."""
        keys: dict[str, list[str]] = {}
        for binding in bindings:
            if isinstance(binding, Binding) and binding.id not in listed:
                listed.add(binding.id)
                bound = rebound.get(binding.id or "") or binding.key.split(",")
                names = [key_name(binding.with_key(key)) for key in bound]
                keys.setdefault(binding.tooltip or binding.description, []).extend(names)
        return [(" ".join(names), meaning) for meaning, names in keys.items()]

    sections: list[Section] = [(title, describe(bindings)) for title, bindings in groups.items()]
    return TextDialog("help", partial(_write, [*sections, ("Marks", _MARKS)]), 124)


def _write(sections: list[Section], width: int) -> list[Line]:
    if width < 100:
        return _column(sections, width)
    half = (width - 2) // 2
    sides = ((_column(sections[:at], half), _column(sections[at:], half)) for at in range(len(sections)))
    left, right = min(sides, key=lambda pair: max(map(len, pair)))
    return [[*fit(one or [], half), blank(2), *(other or [])] for one, other in zip_longest(left, right)]


def _column(sections: list[Section], width: int) -> list[Line]:
    lines: list[Line] = []
    for title, entries in sections:
        lines += [[], [(title, "bold")]]
        for keys, meaning in entries:
            lines += labelled([(f" {keys}", "accent")], [(meaning, "")], _KEY_WIDTH, width)
    return lines[1:]
