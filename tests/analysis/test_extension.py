"""What launches outside surveys are given of the ops and costs of those inside."""

import time
from contextlib import closing

import numpy as np
import pytest
from share.made import MS, Made, command, json_report
from tracing import H100

from mage_tui.analysis.launches.arrays import ORDERED_LAUNCH
from mage_tui.records import Cost, Kernel, Op, SessionInfo, Variant
from mage_tui.records.host import Survey
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.write.writer import SessionWriter

GEMM = "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_TNT"
OWN_COST = Cost(5.0, 7.0, "exact")


def product(layer, flops):
    cost = Cost(flops, flops / 100, "formula", flops_by_type=(("bf16 tensor", flops),), matmul_flops=flops)
    return Op("aten.mm", cost=cost, layer=layer, phase="forward", file="/work/model.py", line=len(layer))


UP, DOWN = product("up", 1e11), product("down", 3e11)


class Run:
    """Launches one after another, each batch with its op if it is surveyed."""

    def __init__(self, writer):
        self.writer, self.now = writer, 0

    def launch(self, ms, calls, op=None, *, name=GEMM, blocks=100, kind="library", **variant):
        key = self.writer.add_variant(Kernel(name, name, kind, "cupti"), Variant(0, (blocks, 1, 1), op=op, **variant))
        ns, start_ns = round(ms * MS), self.now
        rows = [(start_ns + each * ns, ns, key, 7, 10, False, start_ns + each + 1) for each in range(calls)]
        self.writer.add_launches(np.array(rows, ORDERED_LAUNCH))
        self.now += calls * ns
        if op:
            self.writer.count_op_calls(op, 0, calls)
            self.writer.add_event(Survey(start_ns, calls * ns, 10))
        self.writer.commit()
        return key


@pytest.fixture
def live(tmp_path):
    path = tmp_path / "live.db"
    with closing(SessionWriter(path, SessionInfo("id", "command", time.time()))) as writer:
        writer.put_device(H100)
        writer.commit()
        with SessionReader(path) as reader:

            def read(key):
                with reader.reading() as state:
                    return state.variants[key][2]

            yield Run(writer), read


def layers(variant):
    return {each.op.layer: pytest.approx(each.time) for each in variant.likely_ops}


def test_the_same_grid_has_the_same_cost_and_is_marked(live):
    run, read = live
    run.launch(1, 2, UP)
    run.launch(3, 2, DOWN, blocks=300)
    found = read(run.launch(1.1, 20))
    assert (found.op, layers(found)) == (None, {"up": 1})
    assert (found.cost.source, found.cost.flops, found.cost.bytes) == ("extended", 1e11, 1e9)


def test_ops_on_one_grid_share_it_by_what_was_surveyed(live):
    run, read = live
    run.launch(1, 6, UP)
    run.launch(2, 2, DOWN)
    found = read(run.launch(1.25, 80))
    shares = [(each.op.layer, each.time, each.calls, each.flops) for each in found.likely_ops]
    assert shares == [("up", 0.6, 0.75, 0.5), ("down", 0.4, 0.25, 0.5)]
    assert found.cost.flops == pytest.approx(1.5e11)


@pytest.mark.parametrize(
    "other",
    [{"blocks": 200}, {}, {"name": "nvjet_tst_128x64_64x8_2x1_v_bz_TNT"}],
    ids=["another grid", "another time on the same grid", "another tiling"],
)
def test_other_shapes_are_an_estimate_at_the_surveyed_rate(live, other):
    run, read = live
    run.launch(1, 2, UP)
    found = read(run.launch(2, 20, **other))
    assert (found.cost.source, layers(found)) == ("estimate", {"up": 1})
    assert (found.cost.flops, found.cost.matmul_flops, found.cost.bytes) == pytest.approx((2e11, 2e11, 2e9))
    assert "not surveyed" in found.cost.note


@pytest.mark.parametrize("ms", [0.2, 5])
def test_a_time_far_from_any_surveyed_has_no_cost(live, ms):
    run, read = live
    run.launch(1, 2, UP)
    cost = read(run.launch(ms, 20, blocks=7)).cost
    assert (cost.source, cost.flops, cost.bytes, cost.matmul_flops) == (None,) * 4
    assert "unlike" in cost.note


@pytest.mark.parametrize("name", ["softmax", GEMM.replace("_TNT", "_NNT"), GEMM.replace("tst", "sss")])
def test_another_kernel_layout_or_type_gets_nothing(live, name):
    run, read = live
    run.launch(1, 2, UP)
    found = read(run.launch(1, 20, name=name))
    assert (found.likely_ops, found.cost) == ((), Cost())


def test_a_triton_kernel_gets_its_layer_and_keeps_its_own_cost(live):
    run, read = live
    run.launch(1, 2, UP, name="mine", kind="triton", cost=OWN_COST)
    found = read(run.launch(1, 20, name="mine", kind="triton", cost=OWN_COST))
    assert (layers(found), found.cost) == ({"up": 1}, OWN_COST)


def test_an_op_without_a_formula_gives_its_layer_and_no_cost(live):
    run, read = live
    run.launch(1, 2, Op("aten.sort", layer="router"))
    found = read(run.launch(1, 20))
    assert (layers(found), found.cost.source, found.cost.flops) == ({"router": 1}, None, None)


def test_a_live_table_follows_the_first_survey_and_a_later_one(live):
    run, read = live
    early, late = run.launch(1, 1000), run.launch(3, 10, name="attention")
    assert layers(read(early)) == {}
    run.launch(1, 2, UP)
    assert (layers(read(early)), layers(read(late))) == ({"up": 1}, {})
    run.launch(3, 2, DOWN, name="attention")
    assert (layers(read(late)), read(late).cost.flops) == ({"down": 1}, 3e11)


def test_a_small_survey_late_in_a_long_run_is_followed_too(live):
    run, read = live
    for number in range(30):
        run.launch(1, 1, product(f"layer {number}", 1e11))
    run.launch(1, 1000)
    late = run.launch(3, 5, name="attention")
    assert layers(read(late)) == {}
    run.launch(3, 1, DOWN, name="attention")
    assert layers(read(late)) == {"down": 1}


def test_an_ended_run_is_extended_from_all_of_its_surveys(live):
    run, read = live
    run.launch(1, 2, UP)
    run.launch(1, 2, DOWN)
    key = run.launch(1, 1000)
    assert layers(read(key)) == {"up": 0.5, "down": 0.5}
    run.launch(1, 4, UP)
    run.writer.update(status="finished")
    run.writer.commit()
    assert layers(read(key)) == {"up": 0.75, "down": 0.25}


@pytest.mark.parametrize("options", [[], ["--anonymous"]], ids=["as it is", "anonymous"])
@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ([], {"up": (22, 1e14), "down": (66, 1e14), "head": (24, 2e14)}),
        (["--from", "0.0125"], {"up": (20, 1e14), "down": (60, 1e14), "head": (20, 2e14)}),
        (["--to", "0.0925"], {"up": (22, 1e14), "down": (66, 1e14), "head": (4, 2e14)}),
    ],
    ids=["whole", "after the survey", "with the survey"],
)
def test_a_copy_keeps_the_layers_and_rates_of_launches_outside_surveys(tmp_path, window, expected, options):
    with Made(tmp_path / "run.mage") as made:
        run = Run(made.writer)
        run.launch(1, 2, UP)
        run.launch(3, 2, DOWN)
        run.launch(2, 2, product("head", 4e11), name="other")
        run.launch(2, 40)
        run.launch(2, 10, name="other")
    command(tmp_path, "export", "run.mage", "--output", "copy.mage", *window, *options)
    command(tmp_path, "export", "copy.mage", "--output", "again.mage", "--from", "0")
    for copy in ("copy.mage", "again.mage"):
        rows = json_report(tmp_path, copy, "--group", "layer")["kernels"]
        found = {each["name"]: (each["total_us"] / 1000, each["flops_per_s"]) for each in rows}
        assert found == {name: pytest.approx(each) for name, each in expected.items()}
        assert all(each["is_extended"] for each in rows if each["name"] != "head")
