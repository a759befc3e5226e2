"""The line at the top, and the warnings under it."""

from mage_tui import text
from mage_tui.records import clocks
from mage_tui.snapshot import phrases
from mage_tui.ui.draw.spans import Line, blank, cut, drop_parts, elide, joined, labelled, spread, width_of
from mage_tui.ui.session.in_flight_lines import brief_lines
from mage_tui.ui.session.poller import SessionPoller
from mage_tui.ui.session.query_scope import is_narrowed, length_ns, rank_of, report_flags
from mage_tui.ui.widgets.canvas import Canvas, key_hints
from mage_tui.ui.widgets.key_names import key_for
from mage_tui.ui.widgets.title_bar import BADGE, state_badge

_LEAST_COMMAND = 12


def notice_lines(poller: SessionPoller, width: int) -> list[Line]:
    """Everything that the reader must know to trust the figures."""
    notices = [(poller.error, "error")] if poller.error else []
    if poller.session and (caveat := clocks.traits(poller.session.clock).caveat):
        notices.append((caveat, "warning"))
    notices += [(note, "warning") for note in (poller.snapshot.notes if poller.snapshot else ())]
    return [
        line
        for notice, style in dict.fromkeys(notices)
        for line in labelled([(" !", f"{style} bold")], [(text.printable(notice), style)], 3, width - 1)
    ]


def scope_lines(poller: SessionPoller, width: int) -> list[Line]:
    """What the figures on the screen count, where that is not simply the run as it was measured."""
    query = poller.snapshot.query if poller.snapshot else poller.query
    lines: list[Line] = []
    if prediction := poller.snapshot and poller.snapshot.prediction:
        gpu_label = text.printable(prediction.card)
        words = f" for {gpu_label}, not measured there"
        line: Line = [blank(1), (" prediction ", "warning bold reverse"), (words, "warning")]
        lines.append(drop_parts(joined([line, [(f"{prediction.roofs.origin} peaks", "warning")]]), width))
    if poller.session and poller.session.status == "running" and poller.session.progress:
        badge = f" {poller.session.clock} "
        lines.append([blank(1), (badge, "accent bold reverse"), (f" {text.printable(poller.session.progress)}", "")])
    if poller.counter_rerun and poller.counter_rerun.news:
        doing: Line = [
            (" counters ", "accent bold reverse"),
            (f" {text.printable(poller.counter_rerun.news.words)}", ""),
        ]
        show = [blank(2), *key_hints((key_for("kernel.counters", "N"), "show")), blank(1)]
        lines.append(spread([blank(1), *doing], show, width))
    if is_narrowed(query) or query.step is not None:
        answer = poller.processes.answer_to(query.pid)
        rank = rank_of(query.pid, (answer and answer.result) or ())
        process = " steps " if query.pid is None else " process " if rank is None else " rank "
        badge = " window " if query.window_ns else " range " if query.range is not None else process
        length = text.duration(length_ns(query)) + "  " if length_ns(query) is not None else ""
        length += f"the last {query.recent_s:g} s of  " if query.recent_s is not None else ""
        flags: Line = [(length, "bold"), ("report ", "muted"), (text.printable(report_flags(query, rank)), "")]
        hint = (
            [blank(2), *key_hints((key_for("window.clear", "x"), "clear"), (key_for("window.capture", "C"), "save"))]
            if is_narrowed(query)
            else []
        )
        lines += labelled([blank(1), (badge, "accent bold reverse")], [*flags, *hint], len(badge) + 2, width - 1)[:3]
    return [elide(line, width) for line in lines]


class SessionHeader(Canvas):
    def __init__(self, poller: SessionPoller) -> None:
        super().__init__()
        self._poller = poller
        self._height = 1

    def update(self) -> None:
        width, screen_height = self.app.size
        notices = min(len(notice_lines(self._poller, width)), max(2, screen_height // 8))
        height = 1 + len(self._scope(width)) + notices
        if height != self._height:
            self.styles.height = self._height = height
        self.redraw()

    def on_resize(self) -> None:
        self.update()

    def draw(self, width: int, height: int) -> list[Line]:
        scope, notices = self._scope(width), notice_lines(self._poller, width)
        height -= len(scope)
        if len(notices) >= height > 1:
            more: Line = [("… ", "warning"), *key_hints((key_for("session.notes", "n"), "more"))]
            notices[height - 2] = [*cut(notices[height - 2], 0, width - width_of(more) - 1), *more]
        return [self._status(width), *scope, *notices]

    def _scope(self, width: int) -> list[Line]:
        most_listed = max(1, self.app.size.height // 10)
        return scope_lines(self._poller, width) + brief_lines(self._poller.snapshot, width, most_listed)

    def _step(self) -> Line:
        answer = self._poller.analysis_now
        # One that is no longer kept up would fall behind the run.
        fresh = answer and (answer.final or self._poller.analysis.wanted is not None)
        if not (answer and fresh and answer.result and (steps := answer.result.steps)):
            return []
        idle = "" if (share := phrases.idle_share(steps)) is None else f" ({text.percent(share, 0)} idle)"
        return [("step ", "muted"), (text.duration(steps.median_ns), "bold"), (idle, "muted")]

    def _status(self, width: int) -> Line:
        session, snapshot = self._poller.session, self._poller.snapshot
        if session is None or snapshot is None:
            return BADGE
        is_known = clocks.traits(session.clock).on_gpu and snapshot.busy_share is not None
        busy = phrases.busy_text(snapshot, 0) if is_known else text.UNKNOWN
        clock_style = "warning" if clocks.traits(session.clock).caveat else ""
        scope = phrases.busy_scope(snapshot) if is_known and width >= 100 else ""
        facts: list[Line] = [
            [(" paused ", "warning bold reverse")] if self._poller.paused else [],
            state_badge(session),
            [(f"{text.count(session.dropped)} dropped", "error bold")] if session.dropped else [],
            [(text.elapsed(session.elapsed_ns), "")],
            [("GPU busy " if width >= 100 else "busy ", "muted"), (busy, "bold"), (scope, "muted")],
            self._step() if width >= 130 else [],
            [("clock ", "muted"), (session.clock or text.UNKNOWN, clock_style)],
        ]
        right = [blank(2), *joined(facts, blank(2)), blank(1)]
        name: Line = [(f"{text.printable(session.name)}  ", "accent")] if session.name and width >= 100 else []
        badge = BADGE if width - width_of(right) - width_of(BADGE) >= _LEAST_COMMAND else [blank(1)]
        return spread([*badge, *name, (text.printable(session.command), "bold")], right, width)
