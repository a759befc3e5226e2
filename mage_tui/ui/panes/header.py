"""The line at the top, and the warnings under it."""

from mage_tui import text
from mage_tui.records import SessionInfo, Status, clocks
from mage_tui.snapshot import phrases
from mage_tui.ui.draw.spans import Line, blank, cut, elide, joined, labelled, shed, spread, width_of
from mage_tui.ui.feed import Feed
from mage_tui.ui.keys import key_for
from mage_tui.ui.panes.canvas import Canvas, key_hints
from mage_tui.ui.panes.unfinished import brief_lines
from mage_tui.ui.window import is_narrowed, length_ns, rank_of, report_flags

BADGE: Line = [(" mage-tui ", "accent bold"), ("│ ", "border")]
_STATES: dict[Status, tuple[str, str]] = {
    "running": ("●", "good"),
    "finished": ("○", ""),
    "failed": ("×", "error"),
    "killed": ("×", "warning"),
    "lost": ("?", "warning"),
}
_LEAST_COMMAND = 12


def state_badge(session: SessionInfo) -> Line:
    glyph, ink = _STATES[session.status]
    return [(f"{glyph} {text.state(session)}", ink)]


def notice_lines(feed: Feed, width: int) -> list[Line]:
    """Everything that the reader must know to trust the figures."""
    notices = [(feed.error, "error")] if feed.error else []
    if feed.session and (caveat := clocks.traits(feed.session.clock).caveat):
        notices.append((caveat, "warning"))
    notices += [(note, "warning") for note in (feed.snapshot.notes if feed.snapshot else ())]
    return [
        line
        for notice, ink in dict.fromkeys(notices)
        for line in labelled([(" !", f"{ink} bold")], [(text.printable(notice), ink)], 3, width - 1)
    ]


def scope_lines(feed: Feed, width: int) -> list[Line]:
    """What the figures on the screen count, where that is not simply the run as it was measured."""
    query = feed.snapshot.query if feed.snapshot else feed.query
    lines: list[Line] = []
    if prediction := feed.snapshot and feed.snapshot.prediction:
        card = text.printable(prediction.card)
        words = f" for {card}, not measured there"
        line: Line = [blank(1), (" prediction ", "warning bold reverse"), (words, "warning")]
        lines.append(shed(joined([line, [(f"{prediction.roofs.origin} roofs", "warning")]]), width))
    if feed.session and feed.session.status == "running" and feed.session.progress:
        badge = f" {feed.session.clock} "
        lines.append([blank(1), (badge, "accent bold reverse"), (f" {text.printable(feed.session.progress)}", "")])
    if feed.measurement and feed.measurement.news:
        doing: Line = [(" counters ", "accent bold reverse"), (f" {text.printable(feed.measurement.news.words)}", "")]
        show = [blank(2), *key_hints((key_for("kernel.counters", "N"), "show")), blank(1)]
        lines.append(spread([blank(1), *doing], show, width))
    if is_narrowed(query) or query.step is not None:
        answer = feed.processes.answer_to(query.pid)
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


class TitleBar(Canvas):
    def __init__(self, title: str) -> None:
        super().__init__()
        self._title = title

    def draw(self, width: int, height: int) -> list[Line]:
        return [[*BADGE, (self._title, "bold")]]


class SessionHeader(Canvas):
    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self._feed = feed
        self._height = 1

    def update(self) -> None:
        width, screen_height = self.app.size
        notices = min(len(notice_lines(self._feed, width)), max(2, screen_height // 8))
        height = 1 + len(self._scope(width)) + notices
        if height != self._height:
            self.styles.height = self._height = height
        self.redraw()

    def on_resize(self) -> None:
        self.update()

    def draw(self, width: int, height: int) -> list[Line]:
        scope, notices = self._scope(width), notice_lines(self._feed, width)
        height -= len(scope)
        if len(notices) >= height > 1:
            more: Line = [("… ", "warning"), *key_hints((key_for("session.notes", "n"), "more"))]
            notices[height - 2] = [*cut(notices[height - 2], 0, width - width_of(more) - 1), *more]
        return [self._status(width), *scope, *notices]

    def _scope(self, width: int) -> list[Line]:
        most_listed = max(1, self.app.size.height // 10)
        return scope_lines(self._feed, width) + brief_lines(self._feed.snapshot, width, most_listed)

    def _step(self) -> Line:
        answer = self._feed.analysis_now
        # One that is no longer kept up would fall behind the run.
        fresh = answer and (answer.final or self._feed.analysis.wanted is not None)
        if not (answer and fresh and answer.result and (steps := answer.result.steps)):
            return []
        idle = "" if (share := phrases.idle_share(steps)) is None else f" ({text.percent(share, 0)} idle)"
        return [("step ", "muted"), (text.duration(steps.median_ns), "bold"), (idle, "muted")]

    def _status(self, width: int) -> Line:
        session, snapshot = self._feed.session, self._feed.snapshot
        if session is None or snapshot is None:
            return BADGE
        is_known = clocks.traits(session.clock).on_gpu and snapshot.busy_share is not None
        busy = phrases.busy_figure(snapshot, 0) if is_known else text.UNKNOWN
        clock_ink = "warning" if clocks.traits(session.clock).caveat else ""
        scope = phrases.busy_scope(snapshot) if is_known and width >= 100 else ""
        facts: list[Line] = [
            [(" paused ", "warning bold reverse")] if self._feed.paused else [],
            state_badge(session),
            [(f"{text.count(session.dropped)} dropped", "error bold")] if session.dropped else [],
            [(text.elapsed(session.elapsed_ns), "")],
            [("GPU busy " if width >= 100 else "busy ", "muted"), (busy, "bold"), (scope, "muted")],
            self._step() if width >= 130 else [],
            [("clock ", "muted"), (session.clock or text.UNKNOWN, clock_ink)],
        ]
        right = [blank(2), *joined(facts, blank(2)), blank(1)]
        name: Line = [(f"{text.printable(session.name)}  ", "accent")] if session.name and width >= 100 else []
        badge = BADGE if width - width_of(right) - width_of(BADGE) >= _LEAST_COMMAND else [blank(1)]
        return spread([*badge, *name, (text.printable(session.command), "bold")], right, width)
