import dataclasses
import json
import os
from unittest import mock

import pytest
import torch
from driving import TESTS
from twins import DEVICE, on_a_gpu

from mage_tui.api.library import share_of_roof
from mage_tui.bench import time_ops
from mage_tui.bench.op_cases import OPS, Maker
from mage_tui.bench.time_ops import Peer
from mage_tui.devices.peaks import prediction_for
from mage_tui.errors import MageError
from mage_tui.records.library_results import Bench, BenchRow, Timing
from mage_tui.report.library_tables import bench_json, render_bench


def rows_of(monkeypatch, name, size, peers, costs_ns):
    """On a clock that gives each contender a fixed time."""
    costs = iter(costs_ns * 2)

    def clock(call, prepare):
        cost = next(costs)
        return lambda count: [cost] * count

    monkeypatch.setattr(time_ops, "peers_of", lambda *_: peers)
    return list(time_ops.bench_case(name, size, ["forward", "backward"], Maker(torch.float16, DEVICE), clock))


def test_a_peer_that_fails_or_computes_something_else_is_not_timed(monkeypatch):
    peers = {
        "slow": Peer(torch.relu),
        "wrong": Peer(torch.abs),
        "broken": Peer(lambda x: x.view(7)),
        "in place": Peer(lambda x: (x.relu(), x.detach().zero_())[0], overwrites=True),
    }
    rows = rows_of(monkeypatch, "relu", (10, 100), peers, [2000, 3000, 1000])
    document = json.loads(bench_json(Bench("A GPU", "fp16", None, {}, tuple(rows))))
    assert [(row["direction"], row["bytes"], row["gb_per_s"]) for row in document["rows"]] == [
        ("forward", 4000, 2),
        ("backward", 4125, 2.0625),
    ]
    assert [peer["speedup"] for peer in document["rows"][1]["peers"]] == [1.5, None, None, 0.5]
    assert rows[0].fastest_peer.name == "in place"
    table = render_bench(Bench("A GPU", "fp16", None, {}, tuple(rows)), 200)
    assert table.splitlines()[3].split()[-4:] == ["1.50×", "-", "-", "0.50×"]
    assert "wrong was not timed on relu forward at 10×100: its results and ours differ" in table
    assert "broken was not timed on relu backward at 10×100: shape '[7]' is invalid" in table


@pytest.mark.parametrize(
    ("name", "size", "work"),
    [
        ("add", (4, 8), [(None, 3 * 64)]),
        ("add_row", (4, 8), [(None, 2 * 64 + 16), (None, 64 + 16)]),
        ("fma", (4, 8), [(None, 4 * 64), (None, 5 * 64)]),
        ("matmul", (2, 4, 8), [(128, 112), (256, 192)]),
        ("flash_attention", (1, 1, 4, 8), [(256, 4 * 64), (640, 7 * 64)]),
    ],
)
def test_the_work_of_each_pass(monkeypatch, name, size, work):
    assert [(row.flops, row.bytes) for row in rows_of(monkeypatch, name, size, {}, [1])] == work


def test_the_roof_is_the_one_that_binds():
    roofs = prediction_for("h100").roofs
    row = BenchRow("matmul", "forward", "", None, 3_350_000, Timing("ours", (2000, 2000, 2000)))
    assert share_of_roof(row, roofs, "bf16") == pytest.approx(0.5, rel=0.01)
    assert share_of_roof(dataclasses.replace(row, flops=1_780_000_000), roofs, "bf16") == pytest.approx(0.9, rel=0.01)
    assert share_of_roof(row, None, "bf16") is None


def test_demo_checks_every_op(cli):
    cli.write("site/sitecustomize.py", "import interpreting; interpreting.speed_up_once_imported()")
    cli.environment["PYTHONPATH"] += os.pathsep + os.pathsep.join(map(str, [cli.folder / "site", TESTS]))
    lines = cli("demo").stdout.splitlines()
    assert [line.split()[0] for line in lines if line.endswith("  ok")] == list(OPS)
    assert ("interpreter" in lines[0]) == (DEVICE == "cpu")


@pytest.mark.parametrize(
    "fault", [lambda x: x.relu() * 1.001, lambda x: x.relu() + (x - x.detach()), lambda x: x / 0 * 0]
)
def test_demo_fails_a_wrong_value_or_gradient(capsys, fault):
    from mage_tui.cli.demo import command

    broken = dataclasses.replace(OPS["relu"], ours=fault)
    with mock.patch.dict(OPS, {"relu": broken}, clear=True):
        assert command.main([], standalone_mode=False) == 1
    assert "FAILED" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sofmax"], "There is no op 'sofmax' to time. Choose from: all, forward, backward, add,"),
        (["matmul", "--size", "4x4"], "The size of matmul is m×k×n, such as --size 2048x2048x2048."),
        (["relu", "--size", "0x-3"], "The size of relu is rows×columns"),
    ],
)
def test_bench_refuses(words, message):
    from mage_tui.cli.bench import command

    with pytest.raises(MageError) as refusal:
        command.main(words, standalone_mode=False)
    assert message in str(refusal.value)


def test_bench_needs_a_gpu(cli):
    cli.environment["CUDA_VISIBLE_DEVICES"] = ""
    assert "bench needs a GPU" in cli("bench", "relu", status=2).stderr


@on_a_gpu
def test_bench_on_the_gpu(cli):
    (row,) = json.loads(cli("bench", "softmax", "backward", "--size", "8192x4096", "--format", "json").stdout)["rows"]
    assert row["time_us_interval"][0] <= row["time_us"] <= row["time_us_interval"][1]
    assert [(peer["name"], peer["problem"]) for peer in row["peers"]][:2] == [("eager", None), ("compile", None)]
    assert "cuBLAS" in cli("bench", "matmul", "--size", "256x256x256", "--dtype", "fp16").stdout


def test_each_peer_of_rope_gets_the_tables_that_it_wants(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    peers = {name: peer for name, peer in time_ops.peers_of("rope", OPS["rope"]).items() if name != "Liger"}
    rows = rows_of(monkeypatch, "rope", (3, 128), peers, [1, 2, 3])
    assert [[peer.speedup[0] for peer in row.peers] for row in rows] == [[2, 3], [2, 3]]
