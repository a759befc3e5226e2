"""What the program's signal handlers raise reaches the program, and leaves the recording right."""

import ast
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from driving import PROGRAMS

import mage_tui.agent
from mage_tui.snapshot import Query

pytestmark = pytest.mark.slow

WITNESS = 512
SOURCES = sorted(Path(mage_tui.agent.__file__).parent.glob("*.py"))
UNSAFE = {"WeakSet", "WeakKeyDictionary", "WeakValueDictionary", "CFUNCTYPE", "contextmanager", "__del__"}
"""These run Python where exceptions are ignored, or may leave it to a finalizer."""


def faults_in(node):
    if isinstance(node, ast.ExceptHandler):
        if ast.unparse(node.body[0]) != "pass_on()" and not isinstance(node.body[-1], ast.Raise):
            yield "an except clause must start with pass_on(), or end with raise"
    elif isinstance(node, ast.ImportFrom) and node.module == "contextlib":
        yield "take suppress and between from signals.py"
    elif (name := getattr(node, "attr", None) or getattr(node, "name", None)) in UNSAFE:
        yield f"{name} would lose an exception"


@pytest.mark.parametrize("path", [each for each in SOURCES if each.name != "signals.py"], ids=lambda path: path.name)
def test_no_part_of_the_agent_can_keep_a_handlers_exception(path):
    nodes = ast.walk(ast.parse(path.read_text()))
    assert [f"line {node.lineno}: {fault}" for node in nodes for fault in faults_in(node)] == []


@pytest.mark.parametrize(
    "case", ["kinds", "replaced", "own_errors", "start", "fork", "connecting", "waiting", "importing"]
)
def test_real_signals(case):
    result = subprocess.run(
        [sys.executable, PROGRAMS / "handlers.py", case], capture_output=True, text=True, timeout=60
    )
    assert (result.stdout, result.stderr) == (f"{case} passed\n", "")


def interrupted(cli, *work, options=()):
    """Returns what the program counted, and the launches of `double`."""
    found = json.loads(cli("run", *options, PROGRAMS / "interrupted.py", *work).stdout)
    assert found["wrong"] == []
    assert set(found["places"]) == set(work)
    assert min(found["places"].values()) > 5
    with cli.only_session() as session:
        return found, [each for each in session.metrics(autotune=True) if each.kernel_name == "double"]


def size_by_shape(launch):
    return launch.variant.arguments[0].shape[0] if launch.variant.arguments else None


def size_by_duration(launch):
    """The stand-in takes a microsecond, and a nanosecond for each element."""
    return round(launch.duration_us * 1000) - 1000


@pytest.mark.parametrize("work", [("launch", "shape", "kernel"), ("search", "graph"), ("range",)], ids="-".join)
def test_an_interruption_anywhere_arrives_and_later_launches_keep_their_shapes(standin, work):
    found, launches = interrupted(standin, *work)
    witnesses = [each for each in launches if size_by_duration(each) == WITNESS]
    assert Counter((size_by_shape(each), each.autotune) for each in witnesses) == {(WITNESS, False): found["witnesses"]}
    assert [each for each in launches if size_by_shape(each) not in (None, size_by_duration(each))] == []
    assert standin.report()["notes"] == []
    with standin.only_session() as session:
        names = [each.name for each in session.range_names()]
        assert bool(names) == (work[0] != "launch")
        for name in {name.partition("#")[0] + "*" for name in names}:
            assert WITNESS not in map(size_by_duration, session.metrics(query=Query(range=name)))


def test_an_interruption_anywhere_in_an_op_arrives_and_ends_the_op(standin):
    found, launches = interrupted(standin, "op", "new-op", "launch", options=["--ops"])
    witnesses = [each.variant for each in launches if size_by_duration(each) == WITNESS]
    assert Counter((each.arguments[0].shape, each.op.name) for each in witnesses) == {
        ((WITNESS,), "double"): found["witnesses"]
    }
    assert standin.report()["notes"] == []


def test_an_interruption_anywhere_arrives_under_the_event_clock(standin):
    standin.environment["CUDA_INJECTION64_PATH"] = "libm.so.6"
    found, launches = interrupted(standin, "launch", "shape")
    assert {each.clock for each in launches} == {"events"}
    assert Counter(map(size_by_shape, launches))[WITNESS] == found["witnesses"]


def test_an_interruption_anywhere_arrives_under_the_interpreter(cli):
    cli.environment["TRITON_INTERPRET"] = "1"
    found, launches = interrupted(cli, "tiny")
    witnesses = [each for each in launches if size_by_shape(each) == WITNESS]
    assert len(witnesses) == found["witnesses"]
    (note,) = cli.report()["notes"]
    assert note.startswith("Timed on the CPU")


@pytest.mark.parametrize("options", [(), ("--ops",)], ids=["default", "ops"])
def test_every_timeout_of_a_timer_arrives(standin, options):
    body = f"""
import gc, signal, sys
sys.path.append({str(PROGRAMS)!r})
from rig import ones, run_double
from standin import eager
eager.survey_cpu()
def time_out(*_):
    global fired
    fired = True
    raise TimeoutError
signal.signal(signal.SIGALRM, time_out)
x, big, sizes, arrived = ones(256), ones(1 << 16), iter(range(1 << 30)), 0
# Python looks for signals after a call, and not after an operator.
for work in (lambda: run_double(x), lambda: run_double(big[: 16 * (next(sizes) % 1000 + 1)]), lambda: x.add(x)):
    work()
    # Python would ignore a timeout in the finalizer of what Triton's compiler has left.
    gc.collect()
    for turn in range(300):
        fired = False
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.0003 + turn * 1e-6)
            while not fired:
                work()
        except TimeoutError:
            arrived += 1
print(arrived)
"""
    result = standin("run", *options, standin.write("program.py", body))
    assert result.stdout == "900\n", result.stderr
    assert standin.report()["notes"] == []
