"""Counters from a rerun under ncu, added to a session of ordinary times."""

import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from driving import kernel
from nsight.tools import MATMUL, RAW, SOFTMAX, launch_counts
from terminal import Terminal

from mage_tui.analysis.launches.arrays import LAUNCH
from mage_tui.analysis.names.symbols import demangle, symbol_pattern
from mage_tui.errors import MageError
from mage_tui.importers.ncu import ncu_csv
from mage_tui.records import Argument, Cost, Counters, Device, Kernel, SessionInfo, Variant
from mage_tui.store.history.attach_counters import UNLIKE_CALLS, Profiled, attach
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.write.publishing import publish
from mage_tui.store.write.writer import SessionWriter

SHAPE = (132, 1, 1), (128, 1, 1), 32, 0
PLAIN = Variant(0, *SHAPE)
TIMES = ("calls", "total_us", "median_us", "p99_us", "clock")


def measured(dram_bytes, shape=SHAPE, card="H100"):
    return Profiled("k", shape, Counters(1, 999_999, dram_bytes, flops=0), card)


@pytest.fixture
def attached(tmp_path):
    def make(launches, profiled, from_the_first=True):
        """`launches` are variants with their durations, and then whether they are trials."""
        writer = SessionWriter(tmp_path / "live", SessionInfo("id", "", 0, status="finished", clock="cupti"))
        writer.put_device(Device(name="H100", used=True))
        ids = [writer.add_variant(Kernel("k", "k", "triton", "cupti"), each[0]) for each in launches]
        rows = [(at * 10**6, each[1], ids[at], 0, 1, len(each) > 2) for at, each in enumerate(launches)]
        writer.add_launches(np.array(rows, LAUNCH))
        writer.commit()
        publish(tmp_path / "live", tmp_path / "run.mage")
        writer.close()
        note = attach(tmp_path / "run.mage", profiled, None, from_the_first=from_the_first)
        with SessionReader(tmp_path / "run.mage") as session:
            return [each.variant for each in session.metrics(autotune=True)], note

    return make


def sized(size):
    return replace(PLAIN, arguments=(Argument("x", "fp32", (size,)),))


def test_an_exact_cost_stays_and_an_unknown_one_is_measured(attached):
    exact, other = replace(PLAIN, cost=Cost(1, 100, "exact")), replace(PLAIN, registers=40)
    (first, second), _ = attached([(exact, 5000), (other, 5000)], [measured(800), measured(70, (*SHAPE[:2], 40, 0))])
    assert (first.cost, first.counters.dram_bytes) == (exact.cost, 800)
    assert (second.cost.source, second.cost.bytes) == ("counters", 70)


def test_calls_of_unlike_work_get_no_cost_from_the_first_ones(attached):
    variants, _ = attached([(PLAIN, 5000), (PLAIN, 90_000), (PLAIN, 90_000)], [measured(800)])
    assert (variants[0].cost, variants[0].counters.dram_bytes) == (Cost(note=UNLIKE_CALLS), 800)


def test_variants_that_are_launched_alike_go_by_their_order(attached):
    launches = [(sized(size), 5000) for size in (1, 2, 1, 3)]
    variants, note = attached(launches, [measured(10), measured(200), measured(30)])
    assert [each.counters and each.counters.dram_bytes for each in variants] == [20, 200, 20, None]
    assert "(2 of 3 variants)" in note


def test_nothing_is_paired_after_a_trial(attached):
    variants, _ = attached([(sized(1), 5000, "trial"), (sized(2), 5000)], [measured(10), measured(10)])
    assert [each.counters is None for each in variants] == [False, True]


@pytest.mark.parametrize(
    ("profiled", "cause"),
    [
        (measured(1), "order of launches"),
        (measured(1, card="A100"), "ran on A100"),
        (measured(1, (*SHAPE[:2], 64, 0)), "None of the launches"),
    ],
)
def test_what_may_be_anothers_is_not_attached(attached, profiled, cause):
    with pytest.raises(MageError, match=cause):
        attached([(sized(1), 5000), (sized(2), 5000)], [profiled], from_the_first=False)


def test_a_pattern_finds_its_own_symbol_and_not_its_siblings(tmp_path):
    (tmp_path / "k.cpp").write_text("""
        #include <array>
        namespace at { template <class T> struct AddFunctor {}; template <class T> struct GeluFunctor {};
        namespace { template <int N, class F, class A> void elementwise(F, A) {} }
        template <class T> typename std::enable_if<(sizeof(T) > 2), void>::type gemv(T) {}
        void plain(float*) {}
        void launch_sine() { elementwise<4>([](float) {}, 0); }
        void all() { std::array<char*, 3> a; elementwise<4>(AddFunctor<float>(), a);
                     elementwise<4>(GeluFunctor<float>(), a); gemv(1.0); } }
        extern "C" void add() {}
        extern "C" void add_more() {}
    """)
    subprocess.run(["c++", "-c", "k.cpp"], cwd=tmp_path, check=True)
    symbols = subprocess.check_output(["nm", "--defined-only", "-j", tmp_path / "k.o"], text=True).split()
    kernels = [each for each in symbols if re.search("elementwise|gemv|plain|^add", each)]
    assert len(kernels) == 7
    for symbol in kernels:
        assert [each for each in kernels if re.search(symbol_pattern(demangle(symbol)), each)] == [symbol]


def test_a_real_rerun_fits_its_real_session(cli):
    """Both are of few_launches.cu on an H100."""
    path = shutil.copyfile(RAW.with_name("few.mage"), cli.folder / "few.mage")
    before, rerun = cli.report(path), ncu_csv.parse(RAW.with_name("few.ncu-raw.csv"), "few", lambda _: None)
    assert launch_counts(cli.report(RAW.with_name("few.ncu-raw.csv"))) == launch_counts(before)
    launches = [Profiled(each.full_name, each.shape, each.counters, each.gpu[1].name) for each in rerun.launches]
    attach(path, launches, None, from_the_first=True)
    old, new = (kernel(each, "scale<float>") for each in (before, cli.report(path)))
    assert [new[name] for name in TIMES] == [old[name] for name in TIMES]
    assert (new["counters"]["launches"], new["flops_by_type"]["fp32"], new["bound"]) == (3, 2 << 22, "memory")
    # It has no half-precision arithmetic, but ncu counts an HFMA2 in each thread.
    assert (new["flops_by_type"]["fp16"], "fp16 count may be too high" in new["cost_note"]) == (4 << 22, True)
    assert next(iter(new["counters"]["stalls"])) == "long_scoreboard"


def test_from_the_command_line(cli, tools):
    tools.share_a_card()
    cli("run", "--backend", "nsys", "app.py")
    before = cli.report()
    result = cli("run", "--backend", "ncu", "--kernel", "nvjet", "--attach-to", "last", "app.py")
    assert f"Counters of {MATMUL} are from a rerun" in result.stderr
    after = cli.report()
    assert (after["session"]["id"], after["session"]["clock"]) == (before["session"]["id"], "nsys")
    assert [[each[name] for name in TIMES] for each in after["kernels"]] == [
        [each[name] for name in TIMES] for each in before["kernels"]
    ]
    matmul = kernel(after, MATMUL)
    assert (matmul["flops"], matmul["cost_source"], matmul["counters"]["launches"]) == (2 * 4096**3, "counters", 3)
    assert matmul["flops_per_s"] == pytest.approx(3 * matmul["flops"] / matmul["total_us"] * 1e6)
    assert kernel(after, "scale_add")["counters"] is None
    assert [file.rpartition(".")[2] for file in after["session"]["native_files"]] == ["nsys-rep", "ncu-rep"]


def test_a_rerun_that_ncu_broke_off_says_so_in_the_session(cli, tools):
    tools.share_a_card()
    cli("run", "--backend", "nsys", "app.py")
    tools.fail("fault")
    assert "LaunchFailed" in cli("run", "--backend", "ncu", "--attach-to", "last", "app.py").stderr
    assert "counters may be missing, since ncu said: An error was" in cli.report()["notes"][-1]


def test_the_key_asks_and_then_attaches(cli, tools):
    tools.share_a_card()
    with Terminal(cli, "run", "--backend", "nsys", "app.py", size=(160, 44)) as terminal:
        terminal.expect(SOFTMAX, "finished")
        terminal.type("/softmax")
        terminal.expect("enter keep", "/softmax")
        terminal.type("\r")
        terminal.expect("f fix first", "▸cunn_SoftMax")
        terminal.type("N")
        terminal.expect(f"Rerun under ncu to measure {SOFTMAX}?", "app.py")
        terminal.type("n")
        terminal.type("\r")
        terminal.expect("durations")
        assert len(tools.recordings()) == 1

        tools.fail("refused")
        terminal.type("N")
        terminal.expect("Rerun under ncu")
        terminal.type("y")
        terminal.expect("No counters for", "ERR_NVGPUCTRPERM")
        tools.fail("")
        terminal.type("nN")
        terminal.expect("Rerun under ncu")
        terminal.type("y")
        terminal.expect("by ncu, mean of 3 launches", "achieved 89%", "92.6 µs alone on the GPU", "through DRAM")
        terminal.type("\x03")
        assert terminal.finish()[0] == 0
    assert "regex:22cunn_SoftMaxForwardReg.*8BFloat16.*22SoftMaxForwardEpilogue" in tools.recordings()[-1]
