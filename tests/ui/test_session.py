import threading
from dataclasses import replace

import pytest
from ui.fakes import SESSION, FakeView, gpu

from mage_tui.records.clocks import CLOCKS


async def test_waits_then_shows_the_end_and_stops_polling(start):
    view = FakeView(rows=(), output=b"")
    async with start(view) as user:
        await user.sees("Waiting for the first kernel", "running", "1:23", "busy 87%", "clock cupti")
        view.printed = b"ValueError: last words\r\n"
        view.end("failed", 3)
        await user.sees("failed (3)", "No kernels were recorded", "ValueError: last words")
        polls = len(view.queries)
        await user.press("j", "k", "tab", "tab")
        assert len(view.queries) == polls
        assert user.app.is_running


async def test_an_error_is_shown_and_clears_when_reading_works_again(start):
    view = FakeView()
    view.error = "The file is locked [bold]."
    async with start(view) as user:
        await user.sees("The file is locked [bold].", "The session cannot be read")
        view.error = None
        await user.sees("matmul_kernel")
        assert "locked" not in user.screen


async def test_keys_work_while_the_view_is_stuck(start):
    view, stuck, release = FakeView(), threading.Event(), threading.Event()
    async with start(view) as user:
        view.snapshot = lambda query: (stuck.set(), release.wait(), view.current)[-1]
        try:
            await user.until(stuck.is_set)
            await user.press("j")
            await user.sees_cursor_on("flash_attention")
        finally:
            release.set()


@pytest.mark.parametrize("clock", ["events", "interpreter", "ncu"])
async def test_a_weak_clock_says_what_it_cannot_tell(start, clock):
    async with start(FakeView(session=replace(SESSION, clock=clock, dropped=1200))) as user:
        await user.sees(f"clock {clock}", "1,200 dropped")
        await user.until(lambda: CLOCKS[clock].caveat in " ".join(user.screen.split()))


async def test_notes_that_do_not_fit_open_in_full(start):
    async with start(FakeView(notes=tuple(f"Note number {at}." for at in range(6)))) as user:
        await user.sees("Note number 0.", "n more")
        assert "Note number 5." not in user.screen
        await user.press("n")
        await user.sees("Note number 5.")


async def test_small_screen_switches_and_zooms_panes(start):
    async with start(FakeView().end()) as user:
        await user.sees("power cap", "3 roofline  4 output")
        await user.press("4")
        await user.sees("loading shards", "matmul_kernel")
        await user.press("shift+tab", "z")
        await user.sees("DRAM 3.35 TB/s", "1 kernels  2 gpu  4 output")
        assert "median" not in user.screen
        await user.press("escape")
        await user.sees("median", "DRAM 3.35 TB/s")


async def test_survives_any_size(start):
    async with start(FakeView(gpus=(gpu(), gpu(1)), notes=("A note.",)).end()) as user:
        for keys in (["3"], ["enter"]):
            await user.press(*keys)
            for size in [(1, 1), (17, 4), (20, 19), (40, 8), (120, 34), (170, 35), (300, 90)]:
                await user.resizes_to(*size)
                assert [strip.cell_length for strip in user.strips] == [size[0]] * size[1]


async def test_footer_keys_can_be_clicked_and_help_lists_the_keys(start):
    async with start(FakeView().end(), size=(140, 40)) as user:
        assert "pause" not in user.lines[-1]
        await user.click("help")
        await user.sees("Group the table or the tree", "Next variant")
        await user.press("end")
        await user.sees("Read the history again")
        await user.press("escape")
        await user.stops_seeing("Read the history again")


async def test_palette_runs_commands(start):
    async with start(FakeView().end()) as user:
        await user.press("colon", "pagedown", "pageup", *"by max")
        await user.sees("Sort by max")
        await user.stops_seeing("Choose columns")
        await user.press("enter")
        await user.sees("max ▼")


async def test_details_show_each_variant_and_the_source(start):
    async with start(FakeView()) as user:
        await user.press("enter")
        await user.sees("median 250 µs", "grid 32×32  block 256  warps 8  stages 3", "bf16[4096×4096]", "BLOCK=128")
        await user.sees("registers 168  shared 96.0 KiB  spills 0", "137 GFLOP · 101 MB", "(declared)")
        await user.press("right")
        await user.sees("bf16[2048×4096]", "spills 4")
        await user.press("4")
        await user.sees("kernels.py:41", "42  def matmul_kernel", "48      tl.store")
        assert user.style_of("def").color != user.style_of("tl.store").color
        await user.press("escape")
        await user.sees_cursor_on("matmul_kernel")


async def test_details_say_what_is_unknown_and_why(start):
    view = FakeView()
    async with start(view, size=(140, 40)) as user:
        await user.press("j", "j", "enter")
        await user.sees("unknown: A library kernel does not say", "void cublas::nvjet_gemm<bf16>()", "only for Triton")
        await user.press("escape", "G", "enter")
        await user.sees("only in tuning", "plus tuning 800 in 64.0 ms")
        view.change(rows=())
        await user.sees("It did not run in the selected window")
