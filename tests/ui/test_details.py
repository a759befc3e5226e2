"""A kernel's cost, op, tuning and compiled code."""

from dataclasses import replace

from ui.explained import ANALYSIS, LISTINGS, ExplainedView, costed, every_step
from ui.fakes import with_shares

from mage_tui.records import Listing, Op
from mage_tui.snapshot import RangeName
from mage_tui.ui.detail.code_panes import CodePane


async def test_cost_and_occupancy(start):
    async with start(ExplainedView().end()) as user:
        await user.press("enter")
        await user.reads(
            "% of peak 69%", "139 µs per call at the bf16 tensor peak; it takes 200 µs", "738 ms of 2.40 s"
        )
        await user.reads("99% in matmuls", "bf16 tensor 137 GFLOP", "101 MB distinct · 1.64 GB requested")
        await user.reads("source exact: Counted from its TTIR.")
        await user.press("3")
        await user.reads("25%, limited by registers · 2 blocks per SM · 3.88 waves")


async def test_a_bound_is_marked_and_an_unknown_has_its_reason(start):
    async with start(ExplainedView().end()) as user:
        await user.press(*"jjjjj", "enter")
        await user.reads("% of peak ≤31%", "saving ≥360 ms", "upper bound: Addresses come from idx_ptr.")
        await user.press("escape", *"jj", "enter", "5")
        await user.reads("% of peak unknown", "work unknown: Its loop's length is loaded")


async def test_a_library_kernel_shows_its_op_and_has_no_code(start):
    async with start(ExplainedView().end()) as user:
        await user.press("j", "j", "enter", "3")
        await user.reads("aten::mm backward, from MmBackward0", "mat2 bf16[1024×4096]", "module blocks.3.mlp.up")
        await user.reads("called at /home/ada/model/layers.py:88")
        assert "6 code" not in user.screen
        await user.press("l")
        await user.sees("No compiled code")


async def test_tuning_lists_the_fastest_first_and_what_was_compiled(start):
    async with start(ExplainedView().end()) as user:
        await user.press("enter", "7")
        await user.reads("tuned once in 1.40 s", "compiled 2 times in 620 ms · 1 for tuning · 1 from the cache")
        assert user.line_with("BLOCK=128").split()[1:4] == ["winner", "199", "µs"]
        assert user.screen.count("BAND=8") == user.screen.count("all with BAND=8") == 1
        assert "failed" in user.line_with("BLOCK=256")
        assert user.order_of("BLOCK=256", "BLOCK=64", "BLOCK=128") == ["BLOCK=128", "BLOCK=64", "BLOCK=256"]


async def test_code_and_source_point_at_each_other(start):
    view = ExplainedView().end()
    async with start(view, size=(160, 44)) as user:
        await user.press("enter")
        await user.sees("def matmul_kernel")
        assert not view.codes
        await user.press("l")
        await user.sees("[TTIR]")
        await user.press(*"jjjj")
        await user.sees("┃47          total +=", "┃47      %4 = tt.dot", "2 from line 47")
        await user.press("4", "j")
        await user.sees("┃48    tt.store")
        await user.press("k", "l", "l")
        await user.sees("[PTX]", "5,000/20,000")
        await user.press("enter")
        await user.sees("%r9999,")
        await user.press("right")
        await user.until(lambda: view.codes == ["matmul_kernel/0", "matmul_kernel/1"])
        await user.sees("[PTX]")


async def test_only_the_lines_in_view_are_highlighted(start, monkeypatch):
    drawn, code_of = set(), CodePane.code_of
    monkeypatch.setattr(CodePane, "code_of", lambda pane, index: drawn.add(index) or code_of(pane, index))
    view = ExplainedView().end()
    view.listings = lambda variant: LISTINGS[2:]
    async with start(view) as user:
        await user.press("enter", "l")
        await user.sees("%r0,")
        await user.press("G")
        await user.sees("st.global.b32")
        assert len(drawn) < 50


async def test_every_new_pane_is_ascii_keeps_text_as_text_and_takes_any_size(start, monkeypatch):
    monkeypatch.setenv("MAGE_TUI_ASCII", "1")
    odd = "[b]\x1b[2J"
    view = ExplainedView(rows=with_shares(costed(odd, 9, 9, 1e9, 1e9, "fp32", op=Op(odd, module=odd), roof_note=odd)))
    finding = replace(ANALYSIS.findings[0], title=odd, evidence=odd, advice=odd, kernel=odd)
    view.end().analysed = replace(ANALYSIS, findings=(finding,), steps=replace(ANALYSIS.steps, origin=odd))
    view.ranges, view.listings = (RangeName(odd, 1),), lambda variant: (Listing("ptx", odd),)
    view.lanes |= {(odd, "ranges"): every_step([(odd, 0, 9000)])}
    async with start(view) as user:
        for keys in ("5", "6", "7", "R", "escape T", "escape 1 enter", "3", "l"):
            await user.press(*keys.split())
            await user.waits_for_data()
            assert user.screen.isascii()
            assert "\x1b" not in user.screen
            assert "?" not in user.screen.replace("? help", "")
            assert r"[b]\x1b[2J" in user.screen
            for size in [(17, 4), (22, 19), (230, 38), (80, 24)]:
                await user.resizes_to(*size)
                assert [strip.cell_length for strip in user.strips] == [size[0]] * size[1]
