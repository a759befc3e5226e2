"""Triton's launches joined to CUPTI's records: on the stand-ins everywhere, and on a GPU where there is one."""

import json
import subprocess
import sys

import pytest
from driving import PROGRAMS, kernel


def shape(variant):
    return variant["arguments"] and variant["arguments"][0]["shape"]


def test_each_time_goes_with_its_own_shape_across_threads(gpu):
    gpu("run", PROGRAMS / "threads.py")
    report = gpu.report()
    assert (report["session"]["clock"], report["session"]["dropped"], report["notes"]) == ("cupti", 0, [])
    long, short = kernel(report, "double")["variants"]
    assert (shape(long), long["calls"]) == ([65536], 6 * 300)
    assert (shape(short), short["calls"]) == ([256], 6 * 700 + 1)
    assert long["min_us"] > 4 * short["p99_us"]


def test_trials_and_flushes_are_counted_apart(gpu):
    told = json.loads(gpu("run", PROGRAMS / "tuning.py").stdout)
    report = gpu.report()
    tuned = kernel(report, "tuned")
    assert tuned["calls"] == 5
    winner, loser = tuned["variants"]
    assert (winner["calls"], winner["constexprs"]) == (5, {"BLOCK": str(told["block"])})
    assert (loser["calls"], loser["median_us"]) == (0, None)
    launches = {each["constexprs"]["BLOCK"]: each["calls"] + each["autotune_calls"] for each in (winner, loser)}
    assert launches == told["launches"]

    double = kernel(report, "double")
    assert (double["calls"], double["autotune_calls"]) == (1 + told["calls"], 0)
    fills = kernel(report, "fill<int>")["variants"]
    (flush,) = [variant for variant in fills if variant["grid"][0] > 1000]
    assert flush["calls"] == 0
    assert flush["autotune_calls"] == told["flushes"]
    own = [variant for variant in fills if variant is not flush]
    made_by_ones = "STANDIN_LIBRARIES" not in gpu.environment
    # A library's kernel has a variant for each op that a survey saw.
    counts = [sum(each[name] for each in own) for name in ("calls", "autotune_calls")]
    assert counts == [6 + told["calls"] + made_by_ones, 0]


def test_triton_kernels_describe_themselves(gpu):
    gpu("run", PROGRAMS / "described.py")
    report = gpu.report()
    lines = (PROGRAMS / "described.py").read_text().splitlines()

    axpy = kernel(report, "axpy")
    assert (axpy["kind"], axpy["calls"], axpy["cost_source"]) == ("triton", 40, "declared")
    assert (axpy["flops"], axpy["bytes"], axpy["clock"]) == (2 * 4096, 3 * 4096 * 2, "cupti")
    assert lines[axpy["source"]["line"] - 1].startswith("def axpy(")
    (variant,) = axpy["variants"]
    assert (variant["grid"], variant["block"]) == ([8, 1, 1], [64, 1, 1])
    assert (variant["warps"], variant["stages"], variant["spills"]) == (2, 2, 0)
    assert variant["registers"] > 0
    assert variant["constexprs"] == {"BLOCK": "512"}
    assert [tuple(argument.values()) for argument in variant["arguments"]] == [
        ("x_ptr", "fp16", [32, 128], None),
        ("y_ptr", "fp16", [32, 128], None),
        ("alpha", "fp32", None, "0.5"),
        ("n", "i32", None, "4096"),
    ]

    peeks = kernel(report, "peeks")
    assert (peeks["calls"], peeks["bytes"], peeks["cost_source"]) == (1, 4, "exact")
    assert "launch_metadata" in peeks["cost_note"]

    seeded = kernel(report, "seeded")
    assert (seeded["calls"], seeded["cost_source"], seeded["bytes"]) == (40, "exact", 4)
    assert [argument["value"] for argument in seeded["variants"][0]["arguments"]] == [None, None, "48"]

    twins = {
        lines[each["source"]["line"]].strip(): each["calls"] for each in report["kernels"] if each["name"] == "twin"
    }
    assert twins == {"tl.store(x_ptr, 1.0)": 30, "tl.store(x_ptr, 2.0)": 10}


def test_replays_are_counted_and_the_capture_is_not(gpu):
    gpu("run", PROGRAMS / "graph.py")
    double = kernel(gpu.report(), "double")
    assert (double["kind"], double["calls"]) == ("triton", 103)
    assert sorted((shape(each), each["calls"]) for each in double["variants"]) == [([512], 101), ([1024], 2)]


def test_events_stand_in_when_another_tool_has_the_injection_slot(gpu):
    gpu.environment["CUDA_INJECTION64_PATH"] = "libm.so.6"
    told = json.loads(gpu("run", PROGRAMS / "tuning.py").stdout)
    report = gpu.report()
    assert (report["session"]["clock"], report["session"]["busy_share"]) == ("events", None)
    calls = {each["name"]: (each["calls"], each["clock"]) for each in report["kernels"]}
    assert calls == {"tuned": (5, "events"), "double": (1 + told["calls"], "events")}
    assert kernel(report, "tuned")["autotune_calls"] == sum(told["launches"].values()) - 5
    assert 1 < kernel(report, "double")["median_us"] < 10_000
    assert report["gpus"][0]["used"]
    assert ["CUDA events" in report["notes"][0], "another tool" in report["notes"][1]] == [True, True]


def test_events_leave_a_capture_alone(gpu):
    gpu.environment["CUDA_INJECTION64_PATH"] = "libm.so.6"
    gpu("run", PROGRAMS / "graph.py")
    assert kernel(gpu.report(), "double")["calls"] == 3


@pytest.mark.parametrize(
    ("variable", "value", "reason"),
    [("STANDIN_CUPTI_VERSION", "140000", "layout"), ("STANDIN_CUPTI_REFUSES", "1", "CUPTI_ERROR_NOT_INITIALIZED")],
)
def test_a_cupti_of_no_use_gives_events_and_the_reason(standin, variable, value, reason):
    standin.environment[variable] = value
    summary = standin("run", PROGRAMS / "described.py").stderr
    assert "clock: events" in summary
    assert reason in summary
    assert kernel(standin.report(), "axpy")["calls"] == 40


def test_cupti_without_per_thread_buffers_follows_a_lone_thread(standin):
    standin.environment["STANDIN_CUPTI_VERSION"] = "18"
    standin("run", PROGRAMS / "described.py")
    assert kernel(standin.report(), "axpy")["flops"] == 2 * 4096


def test_a_gap_costs_shapes_for_a_moment_and_never_shifts_them(standin):
    script = f"""
        import sys, time
        sys.path.append({str(PROGRAMS)!r})
        from rig import ones, run_double
        from standin import cuda
        short, long = ones(256), ones(65536)
        for step in range(400):
            run_double(long if step % 2 else short)
            if step == 101:
                cuda.launch("double", 5000)
            if step == 201:
                cuda.cupti.cuptiActivityDisable(cuda.KERNEL)
                run_double(short)
                cuda.cupti.cuptiActivityEnable(cuda.KERNEL)
            time.sleep(0.002)
    """
    standin("run", standin.write("gap.py", script))
    double = kernel(standin.report(), "double")
    assert double["calls"] == 401
    known = {tuple(shape(each)): each for each in double["variants"] if each["arguments"]}
    assert (known[256,]["min_us"], known[256,]["max_us"]) == (1.256, 1.256)
    assert (known[65536,]["min_us"], known[65536,]["max_us"]) == (66.536, 66.536)
    assert 250 < known[256,]["calls"] + known[65536,]["calls"] < 400


def test_a_patch_that_does_not_fit_says_so_and_timing_goes_on(standin):
    standin.write("triton/__init__.py", "")
    standin.write("triton/compiler/__init__.py", "")
    standin.write("triton/compiler/compiler.py", "class CompiledKernel: pass")
    script = "import triton.compiler.compiler; from standin import cuda; cuda.init(); cuda.launch('k', 2000)"
    standin("run", standin.write("new_triton.py", script))
    report = standin.report()
    assert kernel(report, "k")["total_us"] == 2
    assert "triton.compiler.compiler is not supported" in report["notes"][0]


def run_blocks(cli, clock):
    command = [sys.executable, PROGRAMS / "blocks.py"]
    result = subprocess.run(command, env=cli.environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return check_blocks(result.stdout, clock)


def check_blocks(printed, clock):
    told = json.loads(printed)
    x, y = ["double", clock, 512], ["double", clock, 1024]
    assert (told["early"], told["status"]) == ([x, y], "running")
    assert (told["first"], told["inner"], told["second"]) == ([x, y, y, x], [y], [y, x])
    assert ["7.0" in source for source in told["sources"]] == [True, False]
    assert "double" in told["html"]


def test_profile_triton_repeats_and_nests(gpu):
    run_blocks(gpu, "cupti")
    assert len(gpu.sessions()) == 2
    assert gpu.report()["session"]["status"] == "finished"


def test_profile_triton_under_the_interpreter(cli):
    cli.environment["TRITON_INTERPRET"] = "1"
    run_blocks(cli, "interpreter")
    assert cli.report()["session"]["clock"] == "interpreter"


def test_profile_triton_under_run_is_a_window_on_that_session(gpu):
    check_blocks(gpu("run", PROGRAMS / "blocks.py").stdout, "cupti")
    assert len(gpu.sessions()) == 1
    assert sum(each["calls"] for each in gpu.report()["kernels"] if each["name"] == "double") == 8


def test_the_interpreter_gives_shapes_and_declared_costs(cli):
    cli.environment["TRITON_INTERPRET"] = "1"
    assert "nothing about speed" in " ".join(cli("run", PROGRAMS / "described.py").stderr.split())
    report = cli.report()
    axpy = kernel(report, "axpy")
    assert (axpy["calls"], axpy["clock"], axpy["flops"], axpy["bound"]) == (40, "interpreter", 8192, None)
    (variant,) = axpy["variants"]
    assert (variant["grid"], variant["registers"], variant["constexprs"]) == ([8, 1, 1], None, {"BLOCK": "512"})
    assert variant["arguments"][0] == {"name": "x_ptr", "dtype": "fp16", "shape": [32, 128], "value": None}
    assert (PROGRAMS / "described.py").read_text().splitlines()[axpy["source"]["line"] - 1].startswith("def axpy(")
    assert report["session"]["busy_share"] is None


def test_without_per_thread_buffers_a_second_thread_costs_shapes_but_trials_stay_apart(standin):
    script = f"""
        import sys, threading
        sys.path.append({str(PROGRAMS)!r})
        from rig import ones, run_double
        other = threading.Thread(target=run_double, args=[ones(256)])
        other.start()
        other.join()
        import tuning
    """
    standin.environment["STANDIN_CUPTI_VERSION"] = "18"
    told = json.loads(standin("run", standin.write("two.py", script)).stdout)
    tuned = kernel(standin.report(), "tuned")
    trials = sum(told["launches"].values()) - 5
    assert (tuned["calls"], tuned["autotune_calls"], tuned["cost_source"]) == (5, trials, None)


def test_green_threads_leave_the_programs_signals_alone_and_ended_threads_leave_nothing(standin):
    script = f"""
        import _thread, signal, sys, threading, time
        sys.path.append({str(PROGRAMS)!r})
        from rig import ones, run_double
        start = _thread.start_new_thread
        _thread.start_new_thread = lambda function, args: function(*args)
        x = ones(256)
        run_double(x)
        assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
        done = threading.Semaphore(0)
        for _ in range(50):
            start(lambda: (run_double(x), done.release()), ())
            done.acquire()
        link = sys.modules["_mage_tui_agent.install"].current.agent.recording().link
        while len(link._logs) > 1:
            time.sleep(0.05)
    """
    standin("run", standin.write("green.py", script))
    assert [(shape(each), each["calls"]) for each in kernel(standin.report(), "double")["variants"]] == [([256], 51)]


@pytest.mark.usefixtures("descriptors")
def test_unusual_arguments(gpu):
    script = f"""
        import sys
        sys.path.append({str(PROGRAMS)!r})
        from rig import ones, tl, triton
        from triton.tools.tensor_descriptor import TensorDescriptor

        @triton.jit
        def mixed(pair, absent, tiles, DTYPE: tl.constexpr):
            tl.store(pair[0], tl.sum(tiles.load([0, 0])).to(DTYPE) + pair[1])

        mixed[(1,)]((ones(3), 2.5), None, TensorDescriptor.from_tensor(ones(64, 32), [16, 32]), tl.float32)
    """
    gpu("run", gpu.write("unusual.py", script))
    (variant,) = kernel(gpu.report(), "mixed")["variants"]
    assert variant["constexprs"] == {"absent": "None", "DTYPE": "fp32"}
    assert [tuple(argument.values()) for argument in variant["arguments"]] == [
        ("pair[0]", "fp32", [3], None),
        ("pair[1]", "fp32", None, "2.5"),
        ("tiles", "fp32", [64, 32], None),
    ]
