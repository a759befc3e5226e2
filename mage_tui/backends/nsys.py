"""The Nsight Systems backend."""

import re
from contextlib import suppress
from pathlib import Path

from mage_tui.backends.external_tool import ToolOutput
from mage_tui.backends.nsight_base import NsightTool
from mage_tui.backends.plans import ToolPlan
from mage_tui.errors import MageError
from mage_tui.importers import nsight_tools

ALWAYS = ("profile", "--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", "--kill=none")
WHERE_KNOWN = ("--cuda-graph-trace=node", "--cuda-event-trace=false", "--wait=primary", "--discard-environment=true")
"""By default a graph's replay is one record, which hides its kernels. Children that outlive the program are let be."""
UNDER_WSL = f"nsys saw no kernels. Under WSL it cannot convert the GPU's clock, and drops them. {nsight_tools.WSL_CURE}"
NO_KERNELS = (
    "nsys saw no kernels: the program launched none or died first, or this nsys is older than the driver. "
    "Under WSL, put CuptiUseRawGpuTimestamps=false in the file that `nsys -z` names."
)


class Nsys(NsightTool):
    name, report_suffix = "nsys", ".nsys-rep"
    # Anyone may read its working files.
    needs_private_tmpdir = True

    def find(self) -> str:
        if problem := nsight_tools.importer_problem(executable := super().find()):
            raise MageError(f"{executable} would write only a .qdstrm, since {problem}.", nsight_tools.IMPORTER_CURE)
        return executable

    def options(self, plan: ToolPlan, report: Path) -> list[str]:
        known = nsight_tools.answer(plan.executable, "profile", "--help")
        wanted = [option for option in WHERE_KNOWN if option.partition("=")[0] in known]
        return [*ALWAYS, *wanted, "--output", str(report).replace("%", "%%")]

    def progress(self, plan: ToolPlan, log: str) -> str:
        if "Generating" in log:
            return "nsys is writing its report."
        return "nsys is recording; kernels show when the program ends."

    def _limitation(self, executable: str) -> tuple[str, str] | None:
        if problem := nsight_tools.importer_problem(executable):
            return f"{problem}, so it writes only a .qdstrm", nsight_tools.IMPORTER_CURE
        if nsight_tools.is_wsl() and not _has_wsl_setting(executable):
            return "under WSL its captures have no kernels", nsight_tools.WSL_CURE
        return None

    def _why_no_report(self, plan: ToolPlan, output: ToolOutput) -> str:
        if not (stream := output.report.with_suffix(".qdstrm")).exists():
            return super()._why_no_report(plan, output)
        cause = nsight_tools.importer_problem(plan.executable) or "its importer is missing or failed"
        kept = output.keep(stream)
        later = f" `QdstrmImporter -i {kept}` then makes a report, for `mage-tui import`." if kept else ""
        return f"nsys wrote only a .qdstrm, since {cause}. {nsight_tools.IMPORTER_CURE}{later}"

    def _import(self, plan: ToolPlan, output: ToolOutput, kept: Path | None) -> None:
        from mage_tui.importers import nsight_reports
        from mage_tui.importers.nsys.nsys_tables import said_without_kernels
        from mage_tui.importers.refusals import NoLaunches

        report, writer = kept or output.report, output.writer
        with nsight_reports.nsys_export(report, plan.executable, output.progress) as exported:
            if (said := said_without_kernels(exported)) is not None:
                output.note(UNDER_WSL if nsight_tools.is_wsl() else " ".join([NO_KERNELS, *said]))
            with suppress(NoLaunches):
                nsight_reports.read_nsys_export(exported, report, writer, output.progress, writer.session.started_at)


def _has_wsl_setting(nsys: str) -> bool:
    try:
        settings = Path(nsight_tools.answer(nsys, "-z").strip()).read_text()
    except (MageError, OSError, ValueError):
        return False
    return re.search(r"^\s*CuptiUseRawGpuTimestamps\s*=\s*false", settings, re.MULTILINE) is not None
