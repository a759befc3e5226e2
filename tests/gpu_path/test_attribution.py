"""From a record to the op that launched it."""

from collections import Counter

import pytest
from driving import PROGRAMS, kernel

from mage_tui.recorder.catalog import MOST_OP_VARIANTS


def test_an_op_is_costed_once_however_many_kernels_and_buffers_it_takes(standin):
    standin("run", PROGRAMS / "op_calls.py", MOST_OP_VARIANTS)
    report = standin.report()

    def total_flops(name):
        return kernel(report, name)["flops"] * kernel(report, name)["calls"]

    assert (kernel(report, "single")["flops"], kernel(report, "single")["cost_source"]) == (2 * 64**3, "formula")
    assert (total_flops("main"), total_flops("reduce")) == pytest.approx((225 * 2 * 128**3, 75 * 2 * 128**3))
    assert total_flops("piece") == pytest.approx(3 * 2 * 256**3)
    assert total_flops("slow") == pytest.approx(2 * 512**3)
    assert (total_flops("node_main"), total_flops("node_reduce")) == pytest.approx((15 * 2 * 32**3, 5 * 2 * 32**3))
    for name, calls in (("set_up", 1), ("stray", 300), ("stray_node", 20), ("changed", 20)):
        assert (kernel(report, name)["calls"], kernel(report, name)["flops"]) == (calls, None)
    assert [each["calls"] for each in kernel(report, "short")["variants"]] == [6000]
    assert [each["flops"] for each in kernel(report, "both_cards")["variants"]] == [2 * 96**3] * 2
    helpers = [each for name in ("helper0", "helper1") for each in kernel(report, name)["variants"]]
    parts = Counter(each["flops"] and round(each["flops"] / (2 * each["op"]["line"] ** 3), 6) for each in helpers)
    assert parts == {0.1: MOST_OP_VARIANTS, None: 2}
    (double,) = kernel(report, "double")["variants"]
    assert (double["calls"], double["op"]["name"], double["arguments"][0]["shape"]) == (12_000, "double", [256])
    assert (kernel(report, "fill<int>")["calls"], kernel(report, "fill<int>")["autotune_calls"]) == (0, 6000)
    with standin.only_session() as session:
        lines = {row.name: row.op and row.op.line for row in session.snapshot().rows}
    assert [lines[name] for name in ("set_up", "main", "node_reduce", "stray", "changed")] == [64, 128, 32, None, None]
