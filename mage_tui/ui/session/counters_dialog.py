"""Asks before a kernel is rerun under ncu, and follows that rerun."""

import asyncio
import shlex
import time
from collections.abc import Callable
from typing import Any, ClassVar

from textual.app import App
from textual.binding import Binding, BindingType

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.records import Kernel, SessionInfo
from mage_tui.snapshot import Query
from mage_tui.snapshot.counter_runs import CounterRun, News, Offer, Profiler
from mage_tui.ui.draw.spans import Line, labelled, paragraph, wrap
from mage_tui.ui.session.poller import SessionPoller
from mage_tui.ui.widgets.canvas import close_key, key_for, key_hints
from mage_tui.ui.widgets.dialogs import TextDialog, notify_error

POLL_S = 0.3
_NOTICE_S = 20
_WIDTH = 78


class CounterRerun:
    """The app's work, so that it is followed wherever the user goes meanwhile."""

    def __init__(
        self, poller: SessionPoller, profiler: Profiler, session: SessionInfo, kernel: Kernel, offer: Offer
    ) -> None:
        self.kernel, self.offer = kernel, offer
        self.news: News | None = None
        """None until the user has agreed."""
        self._poller, self._profiler, self._session = poller, profiler, session
        self._run: CounterRun | None = None
        self._began_ns: int | None = None

    @property
    def elapsed_ns(self) -> int:
        return 0 if self._began_ns is None else time.monotonic_ns() - self._began_ns

    async def follow(self, app: App[object]) -> None:
        poller, self._began_ns = self._poller, time.monotonic_ns()
        try:
            self._run = await asyncio.to_thread(self._profiler.start, poller.view, self._session, self.kernel)
            while not (news := await asyncio.to_thread(self._run.news)).is_over:
                self.tell(news)
                await asyncio.sleep(POLL_S)
        except MageError as error:
            news = News(str(error), is_over=True)
        self.tell(news)
        if news.has_counters:
            poller.read_again()
            app.notify("Its details have them, in pane 8.", title="Counters attached", timeout=_NOTICE_S / 3)
        elif not isinstance(app.screen, CountersDialog):
            notify_error(app, "No counters", news.words, _NOTICE_S)

    def tell(self, news: News) -> None:
        self.news = news
        self._poller.counter_rerun = None if news.is_over else self
        self._poller.announce()

    async def stop(self, app: App[object]) -> None:
        try:
            if self._run is not None:
                await asyncio.to_thread(self._run.stop)
                app.notify("Sent SIGINT to the rerun. What ncu has measured is still attached.")
        except MageError as error:
            app.notify(text.printable(str(error)), severity="error", markup=False)


class CountersDialog(TextDialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "agree", "Run it", False, id="counters.agree"),
        Binding("n", "close", "Cancel", False, id="counters.cancel"),
        Binding("s", "stop", "Stop the rerun", False, id="counters.stop"),
    ]

    def __init__(self, poller: SessionPoller, counter_rerun: CounterRerun) -> None:
        self._poller, self._rerun = poller, counter_rerun
        super().__init__("counters", self._lines, _WIDTH)
        self._hint()

    def on_mount(self) -> None:
        self._poller.listeners.append(self._follow)

    def on_unmount(self) -> None:
        self._poller.listeners.remove(self._follow)

    def _follow(self) -> None:
        if (news := self._rerun.news) is not None and news.has_counters:
            self.action_close()
        else:
            self._hint()
            self.on_resize()

    def _hint(self) -> None:
        if (news := self._rerun.news) is None:
            self.pane.neighbours = key_hints((key_for("counters.agree", "y"), "run it"), (close_key(), "cancel"))
        elif news.is_over:
            self.pane.neighbours = key_hints((close_key(), "close"))
        else:
            self.pane.neighbours = key_hints(
                (key_for("counters.stop", "s"), "stop it"), (close_key(), "hide; it keeps running")
            )

    def _lines(self, width: int) -> list[Line]:
        name, offer, news = (
            text.printable(self._rerun.kernel.name),
            self._rerun.offer,
            self._rerun.news,
        )
        if news is not None:
            # ncu may say nothing for minutes, until the program reaches the kernel.
            clock = (f"  for {text.elapsed(self._rerun.elapsed_ns)}", "muted")
            headline: Line = (
                [(f"No counters for {name}", "error bold")] if news.is_over else [(f"Measuring {name}", "bold"), clock]
            )
            return [[], *wrap(headline, width), *paragraph(text.printable(news.words), width, ""), []]
        meaning = (
            f"The whole program runs again, as it is now, and writes what it usually writes. ncu measures "
            f"{offer.launches} launches of each of this kernel's configurations. The session gains their counters, "
            "and keeps its times."
        )
        return [
            [],
            *paragraph(f"Rerun under ncu to measure {name}?", width, "bold"),
            [],
            *labelled([("runs", "accent")], [(text.printable(shlex.join(offer.argv)), "")], 6, width),
            *labelled([("in", "accent")], [(text.printable(offer.folder), "")], 6, width),
            [],
            *paragraph(meaning, width, "muted"),
            [],
        ]

    def action_agree(self) -> None:
        if self._rerun.news is None:
            self._rerun.tell(News("Starting ncu."))
            self.app.run_worker(self._rerun.follow(self.app))

    def action_stop(self) -> None:
        if (news := self._rerun.news) is not None and not news.is_over:
            self.app.run_worker(self._rerun.stop(self.app))


async def propose(
    app: App[Any], make_profiler: Callable[[], Profiler] | None, poller: SessionPoller, query: Query, key: str
) -> None:
    """Offers to rerun the kernel of a row of `query`, or shows the rerun that is going on."""
    origin, session = app.screen, poller.session
    try:
        counter_rerun = poller.counter_rerun or (
            session and await asyncio.to_thread(_offered, make_profiler, poller, session, query, key)
        )
    except MageError as error:
        notify_error(app, "Cannot rerun it under ncu", error, _NOTICE_S)
    else:
        if counter_rerun and app.screen is origin:
            app.push_screen(CountersDialog(poller, counter_rerun))


def _offered(
    make_profiler: Callable[[], Profiler] | None, poller: SessionPoller, session: SessionInfo, query: Query, key: str
) -> CounterRerun:
    if make_profiler is None:
        raise MageError("Only the screen of the `mage-tui` command can run a program.")
    detail = poller.view.detail(query, key)
    kernels = {each.kernel for each in detail.variants} if detail else set()
    if len(kernels) != 1:
        raise MageError("No single kernel is selected.", "Choose one. If rows are not kernels, v groups them by name.")
    profiler, kernel = make_profiler(), kernels.pop()
    return CounterRerun(poller, profiler, session, kernel, profiler.offer(poller.view, session, kernel))
