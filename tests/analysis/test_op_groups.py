"""Rows and trees by layer, op, line and phase, of launches of which only some were surveyed."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from mage_tui.analysis.aggregate.accumulator import summarize
from mage_tui.analysis.aggregate.grouping import Groups
from mage_tui.analysis.aggregate.op_groups import folded
from mage_tui.analysis.aggregate.op_rows import OpTable
from mage_tui.analysis.aggregate.portions import portions_of
from mage_tui.analysis.aggregate.rows import Table
from mage_tui.analysis.aggregate.tree import tree_of
from mage_tui.records import Argument, Cost, Kernel, Op, OpShare, Variant
from mage_tui.snapshot import Gpu, OpGrouping
from tests.analysis.test_rows import CARD, LAUNCH, ROOFS, work

GEMM, ADAM, FILL = (Kernel(name, name, "library", "cupti") for name in ("gemm", "adam", "fill"))
MEMSET = Kernel("Memset", "Memset", "memset", "cupti")
PLACE = {"file": "/site/llama.py", "line": 7, "user_file": "/src/train.py", "user_line": 41, "phase": "forward"}


def product(layer, side):
    return Op("aten.mm", (Argument("self", "bf16", (side, 8)),), layer=layer, **PLACE)


UP0, UP1, HEAD = product("model.layers.0.up", 4), product("model.layers.1.up", 4), product("model.head", 8)
STEP = Op(
    "aten._fused_adam_", file="/src/train.py", line=44, user_file="/src/train.py", user_line=44, phase="optimizer"
)
LIKELY = (OpShare(HEAD, 0.5, 1 / 3, 2 / 3, 0.5), *(OpShare(op, 0.25, 1 / 3, 1 / 6, 0.25) for op in (UP0, UP1)))
RUNS = [
    (GEMM, Variant(0, cost=work(1, bf16_tensor=500), op=UP0), 10_000, 1),
    (GEMM, Variant(0, cost=work(1, bf16_tensor=500), op=UP1), 10_000, 1),
    (GEMM, Variant(0, cost=work(2, bf16_tensor=2000), op=HEAD), 20_000, 1),
    (GEMM, Variant(0, cost=work(4 / 3, "extended", bf16_tensor=1000), likely_ops=LIKELY), 13_333, 27),
    (MEMSET, Variant(0, cost=Cost(None, 8, "exact"), op=HEAD), 1_000, 1),
    (ADAM, Variant(0, cost=work(5, fp32=1), op=STEP), 7_000, 10),
    (FILL, Variant(0), 3_000, 1),
]
TOTAL_NS = sum(duration_ns * calls for _, _, duration_ns, calls in RUNS)


def table(runs=RUNS, group="name"):
    kernels = list(dict.fromkeys(kernel for kernel, *_ in runs))
    variants = {number: (kernels.index(kernel), kernel, variant) for number, (kernel, variant, *_) in enumerate(runs)}
    launches = [(number, 0, ns, False) for number, (*_, ns, calls) in enumerate(runs) for _ in range(calls)]
    totals = summarize(np.array(launches, LAUNCH), 0, 1 << 16)
    return Table(Groups(group), variants, totals, [Gpu(CARD, ROOFS, ())], (1 << 16, 1))


def rows(by, runs=RUNS):
    return {row.name: row for row in OpTable(table(runs), by).rows()}


def tree(by):
    return tree_of(portions_of(table().variants, table().totals), by)


def paths(node):
    below = [path for child in node.children for path in paths(child)]
    return [f"{node.name} > {path}" for path in below] or [node.name]


def nodes(node):
    return [node, *(each for child in node.children for each in nodes(child))]


@pytest.mark.parametrize(
    ("by", "names"),
    [
        ("layer", ["model.head", "model.layers.0.up", "model.layers.1.up", "(optimizer)", "(no op)"]),
        ("op", ["aten.mm", "aten._fused_adam_", "(no op)"]),
        ("line", ["llama.py:7", "train.py:44", "(no op)"]),
        ("phase", ["forward", "optimizer", "(no op)"]),
    ],
)
def test_rows_hold_all_the_time_once(by, names):
    found = rows(by)
    assert sorted(found) == sorted(names)
    assert next(iter(found)) == names[0]
    assert sum(row.total_ns for row in found.values()) == TOTAL_NS
    assert sum(row.calls for row in found.values()) == sum(calls for *_, calls in RUNS)
    assert (found["(no op)"].total_ns, found["(no op)"].cost.source) == (3_000, None)
    assert OpTable(table(), by).lazy_rows() == tuple(found.values())


def test_a_layer_gets_its_own_share_of_the_work_that_was_not_surveyed():
    found = rows("layer")
    up, head, step = found["model.layers.1.up"], found["model.head"], found["(optimizer)"]
    assert (up.calls, up.total_ns, up.cost.flops, up.cost.bytes) == pytest.approx((10, 100_000, 500e6, 1e6), 1e-3)
    assert (up.flops_per_s, up.roof_share, up.bound) == (
        pytest.approx(50e12, 1e-3),
        pytest.approx(0.5, 1e-3),
        "compute",
    )
    assert (up.cost.source, up.is_apportioned, up.median_ns) == ("extended", True, None)
    # Its memset has no FLOPs, which leaves the layer's known.
    assert (head.cost.flops * head.calls, head.flops_per_s) == pytest.approx((20e9, 20e9 / 201e-6), 1e-3)
    assert (step.cost.source, step.is_apportioned, step.layer) == ("exact", False, None)
    kernels = OpTable(table(), "layer").detail(head.key).variants
    assert [(each.kernel, each.row.calls) for each in kernels] == [(GEMM, 10), (MEMSET, 1)]


def test_a_group_whose_time_mostly_has_no_cost_has_none():
    (row,) = rows("op", [RUNS[0], (FILL, Variant(0, op=UP1), 10_000, 1)]).values()
    assert (row.cost.flops, row.flops_per_s, row.roof_share) == (None, None, None)
    assert row.cost.note == "Only 50.0% of its time has a cost."


def test_like_variants_of_other_sizes_add_up():
    sizes = [
        (GEMM, Variant(0, cost=work(size, "estimate", fp32=6 * size), likely_ops=LIKELY), 1000 * size, 3)
        for size in (1, 4)
    ]
    head = rows("layer", sizes)["model.head"]
    assert (head.calls, head.total_ns, head.trend) == (2, 7_500, (7_500,))
    assert (head.cost.flops * 2, head.cost.bytes * 2) == pytest.approx((90e6 * 2 / 3, 15e6 / 2))


def test_time_that_the_shares_leave_has_no_op():
    found = rows("op", [(GEMM, Variant(0, likely_ops=(OpShare(HEAD, 0.75, 0.5, 1, 1),)), 1_000, 4)])
    assert [(row.name, row.total_ns, row.calls) for row in found.values()] == [
        ("aten.mm", 3000, 2),
        ("(no op)", 1000, 2),
    ]


@pytest.mark.parametrize(
    ("by", "path"),
    [
        ("layer", "all > model > layers.* > up > aten.mm > gemm"),
        ("layer", "all > (optimizer) > aten._fused_adam_ > adam"),
        ("phase", "all > forward > aten.mm > Memset"),
        ("op", "all > aten.mm > gemm"),
        ("line", "all > train.py:41 > llama.py:7 > aten.mm > gemm"),
        ("line", "all > train.py:44 > aten._fused_adam_ > adam"),
    ],
)
def test_a_tree_leads_through_ops_to_kernels(by, path):
    assert {path, "all > (no op) > fill"} <= set(paths(tree(by)))


@pytest.mark.parametrize("by", get_args(OpGrouping))
def test_a_tree_adds_up(by):
    every = nodes(tree(by))
    assert every[0].total_ns == TOTAL_NS
    assert every[0].cost.flops == pytest.approx(30e9 + 10e6)
    assert len({node.key for node in every}) == len(every)
    for node in every:
        assert (node.what == "kernel") == (node.row_key is not None) == (not node.children)
        assert node.what == "kernel" or node.total_ns == sum(child.total_ns for child in node.children)


def test_repeats_fold():
    by_name = {node.name: node for node in nodes(tree("layer"))}
    assert [by_name[name].repeats for name in ("model", "layers.*", "up", "head")] == [1, 2, 2, 1]
    assert (by_name["up"].is_extended, by_name["(optimizer)"].is_extended) == (True, False)
    assert folded("net.layer1.0.2.fc1") == "net.layer1.*.*.fc1"
    assert folded("Block_12/Dense_0") == "Block_*/Dense_*"


def test_a_kernel_has_the_op_and_layer_with_most_of_its_time():
    runs = [*RUNS, (GEMM, Variant(0, op=product("model.layers.2.up", 4)), 5_000, 1)]
    for gemm in (table(runs).rows()[0], table(runs).lazy_rows()[0]):
        assert (gemm.op.name, gemm.layer, gemm.is_extended) == ("aten.mm", "model.layers.*.up", True)
        assert gemm.mixed & {"op", "layer", "caller"} == {"layer"}


def test_variants_that_differ_only_in_their_layers_index_are_one():
    twin = replace(RUNS[0][1], op=replace(UP0, layer="model.layers.0.gate"))
    runs = [*RUNS[:2], (*RUNS[2][:2], 15_000, 1), RUNS[3], (GEMM, twin, 1_000, 1)]
    expected = [
        ("not surveyed", 27),
        ("aten.mm bf16[4×8] model.layers.*.up", 2),
        ("aten.mm bf16[8×8] model.head", 1),
        ("aten.mm bf16[4×8] model.layers.*.gate", 1),
    ]
    assert [(row.label, row.calls) for row in table(runs, "variant").rows()] == expected
    detail = table(runs).detail("kernel 0")
    assert [(each.row.label, each.row.calls) for each in detail.variants] == expected
    assert detail.row.variant_count == 4
