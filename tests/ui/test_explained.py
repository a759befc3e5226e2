"""The columns and the roofline of kernels that have costs."""

from dataclasses import replace

from ui.explained import EXPLAINED, ROOFS, ROWS, ExplainedView, costed
from ui.fakes import FakeHistory, FakeView, gpu, row, with_shares

from mage_tui.records import Roofs
from mage_tui.report.columns import COLUMNS
from mage_tui.snapshot import Prediction, Query


def header_of(user):
    return (
        user.line_with("│ name ")
        .strip("│┃ ")
        .replace("saving", "winback")
        .replace("% of peak", "roof")
        .replace(" ▼", "")
        .split()
    )


async def test_the_signature_columns_show_at_80_and_the_rates_come_next(start):
    async with start(ExplainedView(rows=tuple(replace(item, op=None) for item in ROWS))) as user:
        assert header_of(user) == ["name", "share", "total", "roof", "bound", "winback"]
        assert user.line_with("transpose_scale").split()[-4:-1] == ["memory", "1.14", "s"]
        await user.pilot.resize_terminal(100, 24)
        await user.until(lambda: header_of(user)[-2:] == ["GB/s", "TFLOP/s"])


async def test_columns_come_with_the_first_cost_unless_hidden(start):
    view = ExplainedView(rows=with_shares(row("plain")))
    async with start(view, size=(160, 44)) as user:
        assert "roof" not in header_of(user)
        view.change(rows=ROWS)
        await user.sees("saving", "25% regs")
        await user.press("c", *"j" * list(COLUMNS).index("roof"), "space", "escape")
        await user.waits_for_polls(view)
        assert {"roof", "winback"} & set(header_of(user)) == {"winback"}


async def test_long_names_outlast_the_lesser_columns(start):
    name = "triton_red_fused__softmax_backward_data_mul_12"
    async with start(ExplainedView(rows=with_shares(costed(name, 9, 9, 1e9, 1e9, "fp32"))), size=(160, 44)) as user:
        assert "median" in header_of(user)
        assert "occupancy" not in header_of(user)
        await user.sees("softmax_backward_data_mul_12")


async def test_bounds_communication_and_unknowns_are_told_apart(start):
    async with start(ExplainedView().end(), size=(160, 44)) as user:
        assert {"≤31%", "≥360", "≤1,031"} <= set(user.line_with("gather_rows").split())
        assert user.line_with("ncclAllReduce").count("⇄") == 2
        await user.click("ragged_sum")
        await user.sees("▸ Its loop's length is loaded from lengths_ptr.")
        await user.click("ncclAllReduce")
        await user.sees("▸ A communication kernel spins")


async def test_one_key_sorts_by_win_back_and_back(start):
    async with start(ExplainedView().end(), size=(160, 44), columns=("share",)) as user:
        await user.press("G", "f")
        await user.sees("saving ▼")
        await user.sees_cursor_on("transpose_scale")
        names = ["▸transpose_scale", "│ matmul_kernel", "│ gather_rows", "│ softmax", "│ ncclAllReduce"]
        assert user.order_of(*names) == names
        await user.press("f")
        await user.sees_cursor_on("matmul_kernel")


async def test_fix_first_says_when_it_has_nothing_to_go_by(start):
    async with start(FakeView().end()) as user:
        await user.press("f")
        await user.sees("No potential saving", "share ▼")


async def test_op_columns(start):
    async with start(ExplainedView().end(), size=(140, 24), columns=("source", "op", "caller", "best")) as user:
        assert user.line_with("nvjet").split()[2:7] == ["formula", "mm", "blocks.3.mlp.up", "69.8", "µs"]


async def test_a_prediction_says_so_and_changes_the_columns(start):
    async with start(ExplainedView().end(), query=Query(gpu="h100")) as user:
        await user.sees("prediction  for H100 SXM", "not measured there", "139 µs")
        assert header_of(user) == ["name", "calls", "FLOP/B", "best", "bound", "grid"]
        assert user.order_of("transpose_scale", "nvjet") == ["nvjet", "transpose_scale"]
        await user.press("3")
        await user.sees("prediction for H100 SXM · data sheet peaks", "◇", "at best 139 µs per call")
        await user.press("enter")
        await user.reads("prediction 139 µs per call at the bf16 tensor peak · compute bound · on H100 SXM")
        await user.sees("on the CPU · matmul_kernel")


async def test_a_prediction_for_a_card_of_a_long_name_keeps_its_warning_whole(start):
    view = ExplainedView(prediction=Prediction("H100 80GB HBM3 (SXM)", ROOFS)).end()
    async with start(view) as user:
        await user.sees("for H100 80GB HBM3 (SXM), not measured there")
        assert "…" not in user.line_with("not measured")


async def test_only_the_card_and_the_step_carry_over_to_the_history(start):
    view, history, query = ExplainedView().end(), FakeHistory(), Query(window_ns=(1, 2), step="s", gpu="h100")
    async with start(view, history=history, query=query) as user:
        await user.press("h")
        await user.sees("bench.py")
        await user.press("enter")
        await user.until(lambda: history.opened and history.opened[0].queries)
        assert (view.queries[0], history.opened[0].queries[0]) == (query, Query(step="s", gpu="h100"))


async def test_only_the_roofs_in_use_are_drawn_and_the_kernels_own_is_stressed(start):
    measured = replace(ROOFS, origin="measured", l2_bytes_per_s=8e12)
    async with start(ExplainedView(gpus=(replace(gpu(), roofs=measured),)).end(), size=(120, 32)) as user:
        await user.press("3", "z")
        await user.sees("measured peaks", "L2 8.00 TB/s", "DRAM 3.35 TB/s", "69% of the bf16 tensor peak")
        assert not any(label in user.screen for label in ("fp64", "fp8", "tf32"))
        assert (user.style_of("bf16 tensor 989T").bold, bool(user.style_of("fp32 67.0T").bold)) == (True, False)
        await user.press("j")
        await user.sees("12% of the DRAM peak")
        assert (bool(user.style_of("bf16 tensor 989T").bold), user.style_of("fp32 67.0T").bold) == (False, True)


async def test_the_roofs_are_those_of_the_selected_kernels_card(start):
    other = replace(gpu(1), roofs=Roofs(0.3e12, (("fp32", 30e12),), "derived"))
    view = ExplainedView(gpus=(other, *EXPLAINED.gpus)).end()
    async with start(view) as user:
        await user.press("3")
        await user.sees("0: H100 80GB HBM3 · data sheet peaks", "DRAM 3.35 TB/s")
