"""The command lines of nsys and ncu, and the program that runs them."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from mage_tui.importers.ncu.ncu_metrics import WITH_PACKED_FP32
from mage_tui.importers.nsight_tools import answer, without_config
from mage_tui.launch.inheritance import LOCALE_VARIABLE, ignored_signals
from mage_tui.launch.program import Program
from mage_tui.records import NsightPlan
from mage_tui.store.live.nsight_files import NsightFiles

SECTIONS = (
    *("SpeedOfLight", "LaunchStats", "Occupancy", "MemoryWorkloadAnalysis", "WarpStateStats"),
    *(f"SpeedOfLight_{name}RooflineChart" for name in ("", "HierarchicalHalf", "HierarchicalTensor")),
)
"""Sections, unlike lists of metrics, know each GPU's own names, and the report is then of use in ncu's own screen."""
ARITHMETIC = tuple(
    f"smsp__sass_thread_inst_executed_op_{width}{op}_pred_on.sum" for width in "dfh" for op in ("add", "mul", "fma")
)
"""The sections keep these only per cycle, to two decimals, which is nothing like a small kernel's count."""
WITHOUT_DRAM_COUNTERS = ((8, 7), (10, 1), (11, 0), (12, 1))
"""Chips that share the CPU's memory. ncu measures nothing at all if it is asked for a metric that the GPU lacks."""


def under_tool(program: Program, plan: NsightPlan, folder: Path, capability: tuple[int, int] | None) -> Program:
    """`folder` is the run's private one. `capability` is that of the GPUs here, if they agree."""
    files = NsightFiles(folder, plan.tool)
    options = nsys_options(plan) if plan.tool == "nsys" else ncu_options(plan, capability)
    destination = ["--output" if plan.tool == "nsys" else "--export", str(files.report).replace("%", "%%")]
    orders = {
        "argv": program.argv,
        "executable": os.path.abspath(program.executable),
        "tool": plan.tool,
        "command": [plan.executable, *options, *destination, *_script("nsight_inner.py"), str(files.socket)],
        # nsys's working files, which anyone may read, would go to /tmp. ncu's lock must stay where others find it.
        "variables": {"TMPDIR": str(folder)} if plan.tool == "nsys" else {},
        # Each Python on the way to the program changes these for itself.
        "restored": {LOCALE_VARIABLE: os.environ.get(LOCALE_VARIABLE)},
        "ignored": ignored_signals(),
        **{name: str(getattr(files, name)) for name in ("socket", "log", "pid_file")},
    }
    with open(os.open(files.orders, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        json.dump(orders, file)
    return replace(program, argv=(*_script("nsight_outer.py"), str(files.orders)), executable=sys.executable)


def nsys_options(plan: NsightPlan) -> list[str]:
    # By default a graph's replay is one record, which hides its kernels. Children that outlive the program are let be.
    wanted = ["--cuda-graph-trace=node", "--cuda-event-trace=false", "--wait=primary", "--discard-environment=true"]
    known = answer(plan.executable, "profile", "--help")
    always = ["profile", "--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", "--kill=none"]
    return [*always, *(option for option in wanted if option.partition("=")[0] in known)]


def ncu_options(plan: NsightPlan, capability: tuple[int, int] | None) -> list[str]:
    options = [*without_config(plan.executable), "--clock-control", "none", "--target-processes", "all"]
    options += ["--apply-rules", "no", "--metrics", ",".join(metrics_for(capability))]
    options += [word for section in SECTIONS for word in ("--section", section)]
    if plan.kernel is not None:
        options += ["--kernel-name-base", "mangled", "--kernel-name", f"regex:{plan.kernel}"]
    if plan.launch_skip:
        options += ["--launch-skip", str(plan.launch_skip)]
    if plan.attach_to is not None and "per-launch-config" in answer(plan.executable, "--help"):
        options += ["--filter-mode", "per-launch-config"]
    if plan.launch_limit is not None:
        # One more than is kept shows whether the limit cut the run.
        options += ["--launch-count", str(plan.launch_limit + (plan.attach_to is None))]
    return options


def metrics_for(capability: tuple[int, int] | None) -> tuple[str, ...]:
    if capability in WITHOUT_DRAM_COUNTERS:
        return ARITHMETIC
    op = "_op" if capability is not None and capability >= (12, 0) else ""
    packed = [f"smsp__sass_thread_inst_executed_op_f{name}2_pred_on.sum" for name in ("add", "mul", "fma")]
    arithmetic = (*ARITHMETIC, *packed) if capability in WITH_PACKED_FP32 else ARITHMETIC
    return (f"dram__bytes{op}_read.sum", f"dram__bytes{op}_write.sum", *arithmetic)


def _script(name: str) -> list[str]:
    # The tools start threads in it, so Python would warn of its fork.
    return [sys.executable, "-I", "-S", "-Wignore", str(Path(__file__).with_name(name))]
