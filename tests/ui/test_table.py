from dataclasses import replace

from textual.events import MouseScrollDown
from ui.fakes import ROWS, FakeView, row, with_shares

from mage_tui import text
from mage_tui.report.as_table import render_table
from mage_tui.report.columns import COLUMNS, KernelColumn, parse_columns
from mage_tui.snapshot import Query
from mage_tui.ui.session import kernel_cells
from mage_tui.ui.session.kernel_table import KernelPane

MANY = with_shares(*(row(f"kernel_{at}", 5000 - at) for at in range(5000)))


async def test_shows_figures_labels_and_marks(start):
    async with start(FakeView(), size=(140, 40)) as user:
        assert user.line_with("matmul_kernel").split()[1] == "39.5%"
        assert "96,000    24.0 s   250 µs   compute   325 µs" in user.line_with("matmul_kernel")
        assert "32×32†" in user.line_with("matmul_kernel")
        assert "tuning only" in user.line_with("elementwise<fill>")
        await user.sees(
            "layer_norm norms.py:12", "tuning counted separately: 1,640 in 374 ms", "† differs between calls"
        )


async def test_cursor_stays_on_its_kernel_as_rows_move(start):
    view = FakeView()
    async with start(view) as user:
        await user.press("j")
        await user.sees_cursor_on("flash_attention")
        view.change(rows=with_shares(*ROWS, row("newcomer", 99_000), row("another", 98_000)))
        await user.sees("newcomer", "4/13")
        await user.sees_cursor_on("flash_attention")


async def test_untouched_cursor_stays_on_the_costliest(start):
    view = FakeView()
    async with start(view) as user:
        view.change(rows=with_shares(*ROWS, row("newcomer", 99_000)))
        await user.sees_cursor_on("newcomer")


async def test_moves_through_many_rows_by_keys_and_wheel(start):
    async with start(FakeView(rows=MANY).end()) as user:
        for key, number in [("G", 4999), ("k", 4998), ("pageup", 4988), ("g", 0), ("k", 0), ("pagedown", 10)]:
            await user.press(key)
            await user.sees_cursor_on(f"kernel_{number}")
        table = user.app.screen.query_one(KernelPane)
        table.post_message(MouseScrollDown(table, 5, 5, 0, 0, 0, False, False, False))
        await user.sees_cursor_on("kernel_13")


async def test_repaints_only_the_rows_that_changed(start, monkeypatch):
    view = FakeView(rows=MANY)
    async with start(view) as user:
        table, painted = user.app.screen.query_one(KernelPane), []
        await user.waits_for_polls(view)
        render_line = table.render_line
        monkeypatch.setattr(table, "render_line", lambda y: painted.append(y) or render_line(y))
        view.change(rows=tuple(replace(r, calls=777) if r.name in ("kernel_3", "kernel_900") else r for r in MANY))
        await user.sees("777")
        await user.waits_for_polls(view)
        assert painted == [5]


async def test_sorts_by_keys_and_header_clicks_with_unknowns_last(start):
    async with start(FakeView().end(), size=(100, 30)) as user:
        await user.press("s")
        await user.sees("calls ▼")
        await user.sees_cursor_on("elementwise<add>")
        await user.click("median")
        await user.sees_cursor_on("ncclAllReduce")
        await user.press("r")
        await user.sees("median ▲")
        names = ["memset", "softmax", "ncclAllReduce", "elementwise<fill>"]
        assert user.order_of(*names) == names


async def test_click_selects_and_double_click_opens(start):
    async with start(FakeView().end()) as user:
        await user.click("softmax")
        await user.sees_cursor_on("softmax")
        await user.click("layer_norm", times=2)
        await user.sees("durations")
        assert "layer_norm" in user.line_with("durations")


async def test_filter_matches_full_names_and_gives_the_cursor_back(start):
    async with start(FakeView().end()) as user:
        await user.press("j", "slash", *"CUBLAS")
        await user.sees("1/1 of 11", "nvjet_gemm")
        await user.press("q", "enter")
        await user.sees("No kernel matches /CUBLASq")
        await user.press("escape")
        await user.sees_cursor_on("flash_attention")


async def test_group_and_window_ask_again_after_the_end(start):
    view = FakeView().end()
    async with start(view) as user:
        await user.press("j", "v")
        await user.sees("by variant")
        await user.sees_cursor_on("flash_attention")
        await user.press("w")
        await user.sees("last 5 s")
        assert view.queries == [Query(), Query("variant"), Query("variant", 5.0)]


async def test_pause_freezes_the_figures_but_not_the_state(start):
    view = FakeView()
    async with start(view) as user:
        await user.press("p")
        await user.sees("paused")
        view.change(rows=with_shares(row("newcomer")))
        view.end()
        await user.sees("finished")
        assert "newcomer" not in user.screen
        assert view.held
        await user.press("p")
        await user.sees("newcomer")
        assert not view.held


async def test_a_chosen_column_outlasts_the_defaults(start):
    async with start(FakeView().end()) as user:
        await user.sees("calls")
        await user.press("c", *"j" * list(COLUMNS).index("kind"), "space", "escape")
        await user.sees("kind", "library")
        assert "calls" not in user.lines[2]


async def test_given_columns_keep_their_order_and_say_what_has_no_room(start):
    async with start(FakeView().end(), columns=("flops", "kind", "share", "bytes", "grid")) as user:
        assert user.lines[2].strip("│┃").split() == ["name", "flops", "kind", "share", "▼", "bytes"]
        assert "~335 MFLOP" in user.line_with("softmax")
        await user.sees("no room for grid")


async def test_a_plain_column_needs_only_its_entry(start, monkeypatch):
    column = KernelColumn(
        "per_variant", "Calls per variant", lambda row: row.calls // row.variant_count, text.count, 13
    )
    monkeypatch.setitem(COLUMNS, column.key, column)
    monkeypatch.setitem(kernel_cells.SCREEN_COLUMNS, column.key, kernel_cells.on_screen(column))
    view = FakeView(rows=with_shares(row("gemm", calls=9000, variant_count=2))).end()
    assert "PER_VARIANT\ngemm          4,500" in render_table(
        view.snapshot(Query()), columns=parse_columns("per_variant")
    )
    async with start(view, columns=("per_variant",)) as user:
        await user.sees("per_variant", "4,500")
