"""Following a rerun under ncu."""

from ui.fakes import FakeView

from mage_tui.snapshot.counter_runs import News, Offer


class SlowProfiler:
    def offer(self, view, session, kernel):
        return Offer(("python", "train.py"), "/home/ada", 3)

    def start(self, view, session, kernel):
        return self

    def news(self):
        return News("Starting ncu. " + "It has much to say. " * 5)


async def test_a_silent_rerun_shows_its_time_and_the_way_back_to_it(start):
    async with start(FakeView().end(), make_profiler=SlowProfiler) as user:
        await user.press("N")
        await user.sees("Rerun under ncu")
        await user.press("y")
        await user.sees("Measuring matmul_kernel  for 0:")
        first = user.line_with("Measuring")
        await user.until(lambda: user.line_with("Measuring") != first, "the time to go on")
        await user.press("escape")
        await user.stops_seeing("Measuring")
        await user.sees("…  N show")
