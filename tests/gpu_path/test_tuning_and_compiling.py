"""Searches and compilations, from the patches to the session."""

import json
import sqlite3
from contextlib import closing

from driving import PROGRAMS, has_triton

from mage_tui.records import Trial
from mage_tui.store.read.reader import SessionReader


def details(path):
    return {detail.row.name: detail for detail in SessionReader(path).snapshot_with_details()[1]}


def test_searches_and_compilations_with_a_cold_and_a_warm_cache(gpu):
    gpu.environment["TRITON_CACHE_DIR"] = str(gpu.folder / "triton")
    heard = json.loads(gpu("run", "--output", "cold.mage", PROGRAMS / "searching.py").stdout)
    cold = details(gpu.folder / "cold.mage")
    # The listener, and the autotuner's cache on disk, came with Triton 3.4.
    assert heard == ([["searched", False]] * 2 + [["fickle", False]] * 6 if has_triton(3, 4) else [])

    first, second = cold["searched"].tunings
    small, best, failing = (f"BLOCK={block}, num_warps=2, num_stages=1" for block in (128, 256, 512))
    assert (first.trials, first.winner) == ((Trial(small, 4000), Trial(best, 2000), Trial(failing, None)), best)
    assert [dict(each.key) for each in (first, second)] == [{"n": n, "x_ptr": "float32"} for n in ("64", "128")]
    compiled = cold["searched"].compilations
    assert [(dict(each.key)["BLOCK"], each.tuning) for each in compiled] == [("128", True), ("256", True)]
    for each in compiled:
        assert (
            0 < first.start_ns < each.start_ns < each.start_ns + each.duration_ns < first.start_ns + first.duration_ns
        )
    assert first.start_ns + first.duration_ns < second.start_ns

    plain, *others = cold["fickle"].compilations
    assert plain.key[:3] == (
        ("x_ptr", "fp32 pointer, aligned to 16 bytes"),
        ("n", "i32, a multiple of 16"),
        ("WIDTH", "4"),
    )
    assert [dict(set(each.key) - set(plain.key)) for each in others] == [
        {"n": "i32"},
        {"n": "equal to 1"},
        {"x_ptr": "fp32 pointer"},
        {"WIDTH": "1"},
        {"x_ptr": "fp16 pointer, aligned to 16 bytes", "num_warps": "2"},
    ]
    assert {(each.cached, each.tuning) for each in (plain, *others)} == {(False, False)}

    gpu("run", "--output", "warm.mage", PROGRAMS / "searching.py")
    warm = details(gpu.folder / "warm.mage")
    assert len(warm["searched"].tunings) == (0 if has_triton(3, 4) else 2)
    assert [each.cached for each in warm["fickle"].compilations] == [True] * 6


def test_torch_compile_gives_its_reason_for_compiling_again_and_its_graph_stays_whole(cli):
    script = """
        import torch

        @torch.compile(backend="eager", fullgraph=True, dynamic=False)
        def scale(x):
            return 2 * x

        for rows in (2, 2, 3):
            scale(torch.ones(rows))
    """
    cli("run", cli.write("scale.py", script))
    (path,) = cli.sessions()
    with closing(sqlite3.connect(path)) as connection:
        first, again = connection.execute("SELECT kernel, compiler, reason, duration_ns FROM compilations").fetchall()
    assert (first[:3], again[:2]) == (("scale", "torch.compile", None), ("scale", "torch.compile"))
    assert "size mismatch at index 0. expected 2, actual 3" in again[2]
    assert 0 < first[3] + again[3] < SessionReader(path).info().elapsed_ns
    assert SessionReader(path).snapshot().notes == ()
