import math
from dataclasses import replace

import numpy as np
import pytest

from mage_tui.analysis.aggregate.accumulator import summarize
from mage_tui.analysis.aggregate.grouping import Groups
from mage_tui.analysis.aggregate.rows import Table
from mage_tui.records import Argument, Cost, Device, Kernel, Op, Roofs, Source, Variant
from mage_tui.snapshot import Gpu

# In a microsecond: 1 MB, 10 MFLOP of fp32, 100 MFLOP of bf16 on the tensor cores.
RATES = {"fp64": 1, "fp32": 10, "bf16": 20, "tf32 tensor": 50, "bf16 tensor": 100, "fp16 tensor": 100}
ROOFS = Roofs(1e12, tuple((label, rate * 1e12) for label, rate in RATES.items()), "data sheet", 40_000_000)
CARD = Device(compute_capability=(9, 0), sm_count=100)
LAUNCH = np.dtype([("variant", "<i8"), ("start", "<i8"), ("duration", "<i8"), ("tuning", "?")])


def work(mb, source="exact", **mflop):
    by_type = tuple((label.replace("_", " "), amount * 1e6) for label, amount in mflop.items())
    return Cost(sum(flops for _, flops in by_type), mb * 1e6, source, flops_by_type=by_type)


def ran(cost, us, calls=1, *, tuning=False, **variant):
    launches = np.array([(0, 0, us * 1000, tuning)] * calls, LAUNCH)
    return Variant(0, cost=cost, **variant), launches


def rows(*runs, group="name", roofs=ROOFS, predicted=None, name="k", kind="triton", clock="cupti", source=None):
    kernel = Kernel(name, name, kind, clock, source and Source("k.py", 1, source))
    variants = {number: (0, kernel, variant) for number, (variant, _) in enumerate(runs)}
    launches = np.concatenate([each for _, each in runs])
    launches["variant"] = np.repeat(np.arange(len(runs)), [len(each) for _, each in runs])
    totals = summarize(launches, 0, 1 << 16)
    return Table(Groups(group), variants, totals, [Gpu(CARD, roofs, ())], (1 << 16, 1), predicted).rows()


def row(*runs, **options):
    (only,) = rows(*runs, **options)
    return only


def against_the_roof(row):
    return (
        row.best_ns and round(row.best_ns / 1000, 3),
        row.roof,
        row.bound,
        row.roof_share and round(row.roof_share, 3),
    )


def assert_no_roof(row, reason):
    assert (*against_the_roof(row), row.win_back_ns) == (None,) * 5
    assert reason in row.roof_note


HALF_SPEED_SAVING_NS = 100_000 - 50_000 / 0.9


def test_a_kernel_at_attainable_speed_has_nothing_to_win():
    found = row(ran(work(1, fp32=800), 100))
    assert (found.roof_share, found.win_back_ns) == (pytest.approx(0.8), 0)


def test_rates_share_and_time_to_win_back():
    found = row(ran(work(100, fp32=50), 125, calls=4))
    assert against_the_roof(found) == (100, "DRAM", "memory", 0.8)
    assert (found.bytes_per_s, found.flops_per_s) == pytest.approx((800e9, 400e9))
    assert (found.win_back_ns, found.roof_note) == (round(4 * (125_000 - 100_000 / 0.9)), None)


@pytest.mark.parametrize(
    ("cost", "best_us", "roof"),
    [
        (work(10, bf16_tensor=5000, fp32=400), 50, "bf16 tensor"),
        (work(10, bf16_tensor=5000, fp32=600), 60, "fp32"),
        (work(10, bf16_tensor=2000, tf32_tensor=1500), 50, "tf32 tensor"),
        (work(10, fp32=100, fp64=40), 50, "fp64"),
        (work(10, fp8_tensor=5000), 50, "fp16 tensor"),
        (work(10, fp16=500), 50, "fp32"),
        (work(0, fp32=500), 50, "fp32"),
    ],
)
def test_units_overlap_and_types_on_one_unit_add_up(cost, best_us, roof):
    assert against_the_roof(row(ran(cost, 100))) == (best_us, roof, "compute", best_us / 100)


@pytest.mark.parametrize("group", ["name", "kind"])
def test_each_variant_meets_its_own_roof_before_they_are_summed(group):
    found = row(ran(work(100), 200, calls=2), ran(work(1, fp32=1000), 100), ran(work(30), 10), group=group)
    assert against_the_roof(found) == (82.5, "DRAM", "memory", round(330 / 510, 3))
    assert found.win_back_ns == round(2 * (200_000 - 100_000 / 0.9))
    assert found.bytes_per_s == pytest.approx(231e6 / 510e-6)


@pytest.mark.parametrize(
    ("cost", "us", "grid", "bound"),
    [
        (work(0.1), 2, 500, "latency"),
        (work(1.8), 3, 500, "memory"),
        (work(100), 1000, 8, "latency"),
        (work(100), 150, 40, "memory"),
        (work(100), 1000, 96, "memory"),
    ],
)
def test_latency_is_too_little_work_or_too_few_blocks(cost, us, grid, bound):
    assert row(ran(cost, us, grid=(grid, 1, 1))).bound == bound


@pytest.mark.parametrize(
    ("cost", "us", "reason"),
    [
        (work(30), 10, "fits in L2"),
        (work(100), 80, "part of its working set"),
        (work(1000), 500, "cost is too high"),
        (work(1, fp32=1000), 50, "Above the fp32 peak"),
        (work(1000, "upper_bound"), 500, "upper bound"),
    ],
)
def test_above_the_roof_is_explained_and_not_clamped(cost, us, reason):
    found = row(ran(cost, us))
    assert found.roof_share >= 1.25
    assert found.win_back_ns == 0
    assert reason in found.roof_note
    assert ("is too high" in found.roof_note) == (reason == "cost is too high")


def test_an_upper_bound_says_which_way_it_errs():
    found = row(ran(work(50, "upper_bound"), 100))
    assert (found.roof_share, found.win_back_ns) == (pytest.approx(0.5), round(HALF_SPEED_SAVING_NS))
    assert "at most this % of peak, and at least this potential saving" in found.roof_note


@pytest.mark.parametrize(
    ("cost", "options", "reason"),
    [
        (work(100, "estimate"), {}, "estimate"),
        (work(100, "estimate"), {"predicted": ROOFS}, "estimate"),
        (work(100), {"kind": "communication"}, "spins"),
        (work(100), {"clock": "interpreter", "roofs": None}, "--gpu"),
        (Cost(note="A loaded trip count."), {}, "trip count"),
        *((Cost(odd, 1, "declared"), {}, "out of range") for odd in (math.nan, math.inf, -1, 1e308)),
    ],
)
def test_no_figures_where_they_would_mislead(cost, options, reason):
    found = row(ran(cost, 200), **options)
    assert_no_roof(found, reason)
    assert (found.bytes_per_s, found.flops_per_s) == (None, None)


@pytest.mark.parametrize(
    ("cost", "options", "reason"),
    [
        (work(100), {"roofs": None}, "--calibrate"),
        (Cost(None, 100e6, "declared"), {}, "FLOPs are unknown"),
        (work(100, fp64=1), {"roofs": replace(ROOFS, compute=ROOFS.compute[1:])}, "fp64 peak is unknown"),
        (Cost(None, 100e6, "exact"), {"kind": "memcpy", "name": "Memcpy HtoD (Pinned -> Device)"}, "link"),
        (Cost(None, 100e6, "exact"), {"kind": "memcpy", "name": "Memcpy PtoP (Device -> Device)"}, "link"),
    ],
)
def test_a_rate_without_a_roof(cost, options, reason):
    found = row(ran(cost, 200), **options)
    assert_no_roof(found, reason)
    assert found.bytes_per_s == pytest.approx(500e9)


def test_a_copy_within_the_card_crosses_dram_twice_and_a_fill_once():
    run = ran(Cost(None, 100e6, "exact"), 250)
    copy = row(run, kind="memcpy", name="Memcpy DtoD (Device -> Device)")
    assert against_the_roof(copy) == (200, "DRAM", "memory", 0.8)
    assert (copy.cost.bytes, copy.bytes_per_s, copy.flops_per_s) == (100e6, pytest.approx(800e9), None)
    assert against_the_roof(row(run, kind="memset")) == (100, "DRAM", "memory", 0.4)
    assert row(ran(work(200, "upper_bound"), 250), kind="memcpy", name=copy.name).best_ns == copy.best_ns


def test_events_are_trusted_only_for_long_kernels():
    short = row(ran(work(50), 100), clock="events")
    assert (*against_the_roof(short), short.win_back_ns, short.bytes_per_s) == (50, "DRAM", "memory", None, None, None)
    assert "events" in short.roof_note
    assert against_the_roof(row(ran(work(500), 1000), clock="events"))[3] == 0.5


def test_a_row_that_only_ran_in_tuning_has_no_share():
    found = row(ran(work(50), 100, tuning=True), ran(work(150), 100, tuning=True))
    assert (*against_the_roof(found), found.win_back_ns, found.cost.bytes) == (100, "DRAM", "memory", None, None, 100e6)


@pytest.mark.parametrize(
    ("mflop", "dtype", "source", "expected", "is_certain"),
    [
        (50, None, None, (10, "DRAM", "memory", 0.1), True),
        (500, None, None, (50, "fp32", None, 0.5), False),
        (8000, "bf16", None, (80, "bf16 tensor", "compute", 0.8), True),
        (1500, "bf16", None, (75, "bf16", "compute", 0.75), False),
        (1500, "bf16", "tl.dot(a, b)", (15, "bf16 tensor", "compute", 0.15), True),
        (800, "fp32", "tl.dot(a, b)", (80, "fp32", "compute", 0.8), False),
        (50, "fp64", None, (50, "fp64", "compute", 0.5), True),
    ],
)
def test_flops_of_unknown_types_claim_the_least(mflop, dtype, source, expected, is_certain):
    arguments = dtype and (Argument("a", dtype, (8, 8)),)
    found = row(ran(Cost(mflop * 1e6, 10e6, "declared"), 100, arguments=arguments), source=source)
    assert against_the_roof(found) == expected
    assert ("types are unknown" not in (found.roof_note or "")) == is_certain


@pytest.mark.parametrize("clock", ["interpreter", "cupti"])
def test_a_prediction_has_a_best_time_and_no_share(clock):
    other = replace(ROOFS, dram_bytes_per_s=2e12)
    found = row(ran(work(100), 200), ran(work(300), 400), clock=clock, predicted=other)
    assert (*against_the_roof(found), found.win_back_ns) == (100, "DRAM", "memory", None, None)
    assert (found.bytes_per_s is None) == (clock == "interpreter")
    assert row(ran(Cost(5e9, 1e6, "declared"), 200), clock=clock, predicted=other).best_ns == pytest.approx(50_000)


def test_the_mean_cost_has_every_field():
    small = replace(work(10, fp32=4), matmul_flops=0, requested_bytes=10e6)
    large = replace(work(50, "sampled", fp32=8, bf16_tensor=40), matmul_flops=40e6, requested_bytes=90e6)
    mean = row(ran(small, 10, calls=3), ran(large, 100)).cost
    assert mean == Cost(15e6, 20e6, "sampled", None, (("fp32", 5e6), ("bf16 tensor", 10e6)), 10e6, 30e6)
    assert row(ran(small, 10), ran(Cost(1e6, 1e6, "declared"), 10)).cost.flops_by_type == ()


@pytest.mark.parametrize("rest", [Cost(), work(999, "estimate")])
def test_a_few_calls_without_a_cost_do_not_hide_the_rest(rest):
    found = row(ran(work(50), 100, calls=97), ran(rest, 100, calls=3))
    assert (found.cost.bytes, found.cost.source, found.cost.note) == (50e6, "exact", "Over 97 of its 100 calls.")
    assert (*against_the_roof(found), found.win_back_ns) == (
        50,
        "DRAM",
        "memory",
        0.5,
        round(97 * HALF_SPEED_SAVING_NS),
    )
    assert "over 97 of its 100 calls" in found.roof_note


@pytest.mark.parametrize(("us", "calls"), [(1000, 1), (1, 20)])
def test_with_too_much_unknown_only_the_time_to_win_back_is_left(us, calls):
    found = row(ran(work(50), 100, calls=97), ran(Cost(), us, calls=calls))
    assert (found.cost.source, found.bytes_per_s, *against_the_roof(found)) == (None,) * 6
    assert found.win_back_ns == round(97 * HALF_SPEED_SAVING_NS)
    assert "potential saving is over 97 of" in found.roof_note


def test_occupancy_and_op_are_the_costliest_variants():
    launch = {"grid": (400, 1, 1), "block": (256, 1, 1), "shared_bytes": 0}
    runs = ran(Cost(), 9, registers=128, op=Op("aten.mm"), **launch), ran(Cost(), 5, registers=32, **launch)
    found, kind = row(*runs), row(*runs, group="kind")
    assert (found.occupancy.share, found.occupancy.waves, found.op.name) == (0.25, 2, "aten.mm")
    assert found.mixed == {"registers", "occupancy", "op"}
    assert (kind.occupancy, kind.op) == (None, None)


def test_variants_are_labelled_by_their_op():
    def op(name, side, line):
        return Op(name, (Argument("self", "bf16", (side, 8)),), file="/src/model.py", line=line)

    ops = op("aten.mm", 4, 10), op("aten.mm", 4, 20), op("aten.mm", 2, 10), op("aten.addmm", 4, 10)
    found = rows(*(ran(Cost(), 1, op=each) for each in ops), group="variant", kind="library")
    assert [each.label for each in found] == [
        "aten.mm bf16[4×8] model.py:10",
        "aten.mm bf16[4×8] model.py:20",
        "aten.mm bf16[2×8] model.py:10",
        "aten.addmm bf16[4×8] model.py:10",
    ]
