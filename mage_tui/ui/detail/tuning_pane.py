"""A kernel's autotuning and compilation."""

import math
from collections.abc import Sequence

from mage_tui import text
from mage_tui.records import Compilation, Tuning
from mage_tui.snapshot import Detail
from mage_tui.ui.draw.charts import bar
from mage_tui.ui.draw.spans import Line, labelled, paragraph, wrap
from mage_tui.ui.widgets.canvas import TextPane, entry_lines

_MOST_LISTED = 100
_BAR = 8
_ROOM_FOR_BARS = 84


def _times(count: int) -> str:
    return "once" if count == 1 else f"{text.count(count)} times"


def _pairs(key: Sequence[tuple[str, str]]) -> str:
    return text.printable(" ".join(f"{name}={value}" for name, value in key))


def _summary(items: Sequence[Tuning] | Sequence[Compilation], remarks: Sequence[str]) -> Line:
    if not items:
        return [("none recorded", "muted")]
    spent = text.duration(sum(item.duration_ns for item in items))
    return [(f"{_times(len(items))} in {spent}", "bold"), *((f" · {remark}", "muted") for remark in remarks)]


def _search(tuning: Tuning, width: int) -> list[Line]:
    lines = [[], *wrap([(f"for {_pairs(tuning.key)}" if tuning.key else "search", "bold")], width)]
    settings = [trial.config.split(", ") for trial in tuning.trials]
    # Left out of each trial's line, which then shows only what differs.
    common = [item for item in settings[0] if all(item in other for other in settings)] if len(settings) > 1 else []
    spent = f"{text.count(len(tuning.trials))} tried in {text.duration(tuning.duration_ns)}"
    spent += f", at {text.duration(tuning.start_ns)}"
    lines += paragraph(spent + (f"; all with {' '.join(common)}" if common else ""), width, "muted")
    times = [trial.duration_ns for trial in tuning.trials if trial.duration_ns]
    for trial in sorted(tuning.trials, key=lambda trial: math.inf if trial.duration_ns is None else trial.duration_ns):
        won = trial.config == tuning.winner
        figures: Line = [("winner " if won else " " * 7, "good bold")]
        if trial.duration_ns:
            figures += [(f"{text.duration(trial.duration_ns):>7} ", "bold" if won else "")]
            figures += bar(trial.duration_ns / max(times), _BAR) if width >= _ROOM_FOR_BARS else []
        else:
            figures += [(" failed" if trial.duration_ns is None else text.duration(0).rjust(7), "warning")]
        own = " ".join(item for item in trial.config.split(", ") if item not in common)
        config: Line = [(text.printable(own), "" if won else "muted")]
        lines += labelled(figures, config, 15 + (_BAR + 1) * (width >= _ROOM_FOR_BARS), width)
    if tuning.winner and all(trial.config != tuning.winner for trial in tuning.trials):
        lines += labelled([("winner", "good bold")], [(text.printable(tuning.winner), "")], 7, width)
    return lines


def _compilations(compilations: Sequence[Compilation], width: int) -> list[Line]:
    """Each with what sets it apart from the one before."""
    lines: list[Line] = []
    first = max(0, len(compilations) - _MOST_LISTED)
    for at, item in enumerate(compilations[first:], first):
        changed = [pair for pair in item.key if at and pair not in compilations[at - 1].key]
        cause = text.printable(item.reason) if item.reason else _pairs(changed) or ("again" if at else "first")
        when: Line = [(f"at {text.duration(item.start_ns):>7}", "muted"), (f"{text.duration(item.duration_ns):>9}", "")]
        lines += labelled(when, [(cause, ""), (" (from the cache)" * item.cached, "muted")], 21, width)
    return [[], [("compilations outside tuning" + f", the last {_MOST_LISTED}" * bool(first), "bold")], *lines]


def _write(tunings: Sequence[Tuning], compilations: Sequence[Compilation], width: int) -> list[Line]:
    counts = {"for tuning": sum(c.tuning for c in compilations), "from the cache": sum(c.cached for c in compilations)}
    remarks = [f"{text.count(count)} {meaning}" for meaning, count in counts.items() if count]
    tuned = _summary(tunings, ["including compilation"])
    lines = entry_lines([("tuned", tuned), ("compiled", _summary(compilations, remarks))], width)
    for tuning in reversed(tunings[-_MOST_LISTED:]):
        lines += _search(tuning, width)
    if len(tunings) > _MOST_LISTED:
        lines += [[], *paragraph(f"and {text.count(len(tunings) - _MOST_LISTED)} earlier searches", width, "muted")]
    if untuned := [item for item in compilations if not item.tuning]:
        lines += _compilations(untuned, width)
    return lines


class TuningPane(TextPane):
    def __init__(self) -> None:
        super().__init__("tuning")
        self._shown: tuple[tuple[Tuning, ...], tuple[Compilation, ...]] = (), ()
        self._written: tuple[int, list[Line]] | None = None

    def update(self, detail: Detail | None) -> None:
        shown = (detail.tunings, detail.compilations) if detail else ((), ())
        self.offered = any(shown)
        if shown != self._shown:
            self._shown, self._written = shown, None
            self.redraw()

    def heading(self) -> Line:
        return [("autotuning and compilation", "muted")]

    def text_lines(self, width: int) -> list[Line]:
        if self._written is None or self._written[0] != width:
            self._written = width, _write(*self._shown, width)
        return self._written[1]
