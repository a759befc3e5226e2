"""The Nsight Compute backend."""

import re
from contextlib import closing
from pathlib import Path

from mage_tui.backends.external_tool import ToolOutput
from mage_tui.backends.nsight_base import NsightTool
from mage_tui.backends.plans import ToolPlan
from mage_tui.devices.monitor import open_monitor
from mage_tui.importers import nsight_tools
from mage_tui.importers.ncu.ncu_metrics import WITH_PACKED_FP32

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
DRIVER_SETTINGS = Path("/proc/driver/nvidia/params")
ADMIN_CAPABILITIES = 1 << 21 | 1 << 38
"""CAP_SYS_ADMIN and CAP_PERFMON."""
LAUNCH_MARKER = "==PROF== Profiling"


class Ncu(NsightTool):
    name, report_suffix, launch_marker = "ncu", ".ncu-rep", LAUNCH_MARKER
    # Its lock file must stay where other users find it.
    needs_private_tmpdir = False

    def options(self, plan: ToolPlan, report: Path) -> list[str]:
        with closing(open_monitor()) as monitor:
            capabilities = {device.compute_capability for device in monitor.devices()}
        metrics = metrics_for(capabilities.pop() if len(capabilities) == 1 else None)
        options = [*nsight_tools.without_config(plan.executable), "--clock-control", "none"]
        options += ["--target-processes", "all", "--apply-rules", "no", "--metrics", ",".join(metrics)]
        options += [word for section in SECTIONS for word in ("--section", section)]
        if plan.kernel is not None:
            options += ["--kernel-name-base", "mangled", "--kernel-name", f"regex:{plan.kernel}"]
        if plan.launch_skip:
            options += ["--launch-skip", str(plan.launch_skip)]
        if plan.attach_to is not None and "per-launch-config" in nsight_tools.answer(plan.executable, "--help"):
            options += ["--filter-mode", "per-launch-config"]
        if plan.launch_limit is not None:
            # One more than is kept shows whether the limit cut the run.
            options += ["--launch-count", str(plan.launch_limit + (plan.attach_to is None))]
        return [*options, "--export", str(report).replace("%", "%%")]

    def progress(self, plan: ToolPlan, log: str) -> str:
        count, limit = log.count(LAUNCH_MARKER), None if plan.attach_to else plan.launch_limit
        if limit is not None and count > limit:
            return f"ncu has its {limit:,} launches; they show when the program ends."
        most = "" if limit is None else f" of at most {limit:,}"
        return f"ncu is at launch {count:,}{most}." if count else "ncu is waiting for a launch to measure."

    def _limitation(self, executable: str) -> tuple[str, str] | None:
        try:
            is_restricted = "RmProfilingAdminOnly: 1" in DRIVER_SETTINGS.read_text()
            held = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
        except OSError:
            return None
        is_refused = is_restricted and held is not None and not int(held[1], 16) & ADMIN_CAPABILITIES
        return ("counters are refused", nsight_tools.REFUSED_COUNTERS) if is_refused else None

    def _why_no_report(self, plan: ToolPlan, output: ToolOutput) -> str:
        if "==ERROR==" in output.log or not ("==PROF==" in output.log or "No kernels" in output.log):
            return super()._why_no_report(plan, output)
        if plan.kernel is not None:
            return f"ncu measured nothing: no launch matched the kernel filter {plan.kernel}. Loosen it."
        if plan.launch_skip:
            return f"ncu measured nothing: the program made no more launches than the {plan.launch_skip:,} to skip."
        return "ncu measured nothing: the program launched no kernel. ncu does not see copies or memsets."

    def _import(self, plan: ToolPlan, output: ToolOutput, kept: Path | None) -> None:
        from mage_tui.importers import nsight_reports
        from mage_tui.importers.ncu import ncu_csv
        from mage_tui.store.history.attach_counters import Profiled, attach

        trouble = None
        if "==ERROR==" in output.log and self.advice(output.log) is None:
            trouble = f"Launches or counters may be missing, since ncu said: {nsight_tools.last_words(output.log)}"
            output.note(trouble)
        profile = nsight_reports.ncu_profile(kept or output.report, plan.executable, output.progress)
        limit = None if plan.attach_to else plan.launch_limit
        if limit is not None and len(profile.launches) > limit:
            profile = profile._replace(launches=profile.launches[:limit])
            output.note(
                f"ncu stopped at the launch limit of {limit:,}, so later launches are missing. Raise --launch-limit "
                "(0 is no limit), or choose with --kernel and --launch-skip."
            )
        if plan.kernel is not None:
            output.note(f"Only kernels whose symbols match {plan.kernel} were measured.")
        if plan.launch_skip:
            output.note(f"ncu skipped the first {plan.launch_skip:,} launches.")
        ncu_csv.write(profile, output.writer)
        if plan.attach_to is not None:
            launches = [
                Profiled(each.full_name, each.shape, each.counters, each.gpu[1].name) for each in profile.launches
            ]
            is_in_order = not plan.launch_skip and len({each.pid for each in profile.launches}) == 1
            output.note(attach(Path(plan.attach_to), launches, kept, from_the_first=is_in_order, trouble=trouble))


def metrics_for(capability: tuple[int, int] | None) -> tuple[str, ...]:
    if capability in WITHOUT_DRAM_COUNTERS:
        return ARITHMETIC
    op = "_op" if capability is not None and capability >= (12, 0) else ""
    packed = [f"smsp__sass_thread_inst_executed_op_f{name}2_pred_on.sum" for name in ("add", "mul", "fma")]
    arithmetic = (*ARITHMETIC, *packed) if capability in WITH_PACKED_FP32 else ARITHMETIC
    return (f"dram__bytes{op}_read.sum", f"dram__bytes{op}_write.sum", *arithmetic)
