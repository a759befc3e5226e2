"""The recorder's part under nsys or ncu: progress while the tool runs, and then its report."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.importers import nsight_reports, nsight_tools
from mage_tui.importers.ncu import ncu_csv
from mage_tui.importers.nsys.nsys_run import said_without_kernels
from mage_tui.importers.refusals import NoLaunches
from mage_tui.records import NsightPlan, Plan
from mage_tui.store.history.attach_counters import Profiled, attach
from mage_tui.store.live import nsight_files
from mage_tui.store.write.writer import SessionWriter
from mage_tui.system.pids import KnownProcess

SHOWING_PERIOD_S = 0.3
TOOL_GRACE_S = 300.0
"""For the tool to write its report after the program was killed."""
MOST_LOG_BYTES = 16 << 20
UNDER_WSL = f"nsys saw no kernels. Under WSL it cannot convert the GPU's clock, and drops them. {nsight_tools.WSL_CURE}"
NO_KERNELS = (
    "nsys saw no kernels: the program launched none or died first, or this nsys is older than the driver. "
    "Under WSL, put CuptiUseRawGpuTimestamps=false in the file that `nsys -z` names."
)


class NsightRun:
    def __init__(self, plan: Plan, nsight: NsightPlan, writer: SessionWriter, note: Callable[[str], None]) -> None:
        self._plan, self._nsight, self._writer, self._note = plan, nsight, writer, note
        self._files = nsight_files.NsightFiles(Path(plan.folder), nsight.tool)
        self._tool: KnownProcess | None = None
        self._shown_at = 0.0
        self.has_attached = False
        self.dropped = 0
        writer.update(clock=nsight.tool, progress=f"Starting {nsight.tool}.")

    def keep_up(self) -> None:
        if self._tool is None:
            with suppress(OSError, ValueError):
                self._tool = KnownProcess.of(int(self._files.pid_file.read_text()))
        elif self._is_time_to_show():
            self._writer.update(progress=self._doing(self._log()))

    def collect(self, commit: Callable[[], None]) -> None:
        """Once the program has ended. Whatever goes wrong becomes a note, and the session is still saved."""

        def show(words: str) -> None:
            if self._is_time_to_show():
                self._writer.update(progress=words)
                commit()

        def progress(share: float) -> None:
            show(f"Reading {self._nsight.tool}'s report: {text.percent(share, 0)}.")

        deadline = time.monotonic() + TOOL_GRACE_S
        while self._tool is not None and self._tool.is_alive() and time.monotonic() < deadline:
            show(f"{self._nsight.tool} is writing its report.")
            time.sleep(0.05)
        try:
            self._collect(progress)
        except MageError as error:
            self._note(str(error))
        self._writer.update(progress=None)
        commit()
        self.dropped = self._writer.dropped

    def _is_time_to_show(self) -> bool:
        if is_time := time.monotonic() > self._shown_at + SHOWING_PERIOD_S:
            self._shown_at = time.monotonic()
        return is_time

    def _log(self) -> str:
        try:
            with self._files.log.open("rb") as file:
                return file.read(MOST_LOG_BYTES).decode(errors="replace")
        except OSError:
            return ""

    def _doing(self, log: str) -> str:
        if cure := nsight_tools.cure_for(log):
            self._note(cure)
        if self._nsight.tool == "nsys":
            is_writing = "Generating" in log
            return (
                "nsys is writing its report."
                if is_writing
                else "nsys is recording; kernels show when the program ends."
            )
        count, limit = log.count("==PROF== Profiling"), None if self._nsight.attach_to else self._nsight.launch_limit
        if limit is not None and count > limit:
            return f"ncu has its {limit:,} launches; they show when the program ends."
        most = "" if limit is None else f" of at most {limit:,}"
        return f"ncu is at launch {count:,}{most}." if count else "ncu is waiting for a launch to measure."

    def _collect(self, progress: Callable[[float], None]) -> None:
        log, report = self._log(), self._files.report
        if cure := nsight_tools.cure_for(log):
            self._note(cure)
        if not report.exists():
            if cure is None:
                self._note(self._why_no_report(log))
            return
        kept = self._keep(report)
        if version := nsight_tools.version_of(self._nsight.executable):
            self._writer.describe(versions={self._nsight.tool: version})
        if self._nsight.tool == "nsys":
            self._read_nsys(kept or report, progress)
            return
        trouble = None
        if "==ERROR==" in log and cure is None:
            trouble = f"Launches or counters may be missing, since ncu said: {nsight_tools.last_words(log)}"
            self._note(trouble)
        self._read_ncu(kept, progress, trouble)

    def _keep(self, report: Path) -> Path | None:
        plan, unique = self._nsight, f".{self._plan.session.id}{report.suffix}"
        session = Path(plan.attach_to or self._plan.target)
        destination = nsight_files.report_beside(session, unique if plan.attach_to else report.suffix)
        try:
            try:
                nsight_files.keep(report, destination, force=plan.force)
            except FileExistsError:
                nsight_files.keep(report, destination := nsight_files.report_beside(session, unique), force=False)
        except OSError as error:
            self._note(f"{plan.tool}'s own report could not be kept at {destination}: {error.strerror}.")
            return None
        self._writer.update_provenance(native_files=(str(destination),))
        return destination

    def _why_no_report(self, log: str) -> str:
        plan, said = self._nsight, nsight_tools.last_words(log)
        if plan.tool == "nsys" and self._files.stream.exists():
            cause = nsight_tools.importer_problem(plan.executable) or "its importer is missing or failed"
            kept = self._keep(self._files.stream)
            later = f" `QdstrmImporter -i {kept}` then makes a report, for `mage-tui import`." if kept else ""
            return f"nsys wrote only a .qdstrm, since {cause}. {nsight_tools.IMPORTER_CURE}{later}"
        if plan.tool == "nsys" or "==ERROR==" in log or not ("==PROF==" in log or "No kernels" in log):
            return f"{plan.tool} left no report, and said: {said} `mage-tui doctor` checks the setup."
        if plan.kernel is not None:
            return f"ncu measured nothing: no launch matched the kernel filter {plan.kernel}. Loosen it."
        if plan.launch_skip:
            return f"ncu measured nothing: the program made no more launches than the {plan.launch_skip:,} to skip."
        return "ncu measured nothing: the program launched no kernel. ncu does not see copies or fills."

    def _read_nsys(self, report: Path, progress: Callable[[float], None]) -> None:
        with nsight_reports.nsys_export(report, self._nsight.executable, progress) as exported:
            if (said := said_without_kernels(exported)) is not None:
                self._note(UNDER_WSL if nsight_tools.is_wsl() else " ".join([NO_KERNELS, *said]))
            with suppress(NoLaunches):
                nsight_reports.read_nsys_export(exported, report, self._writer, progress, self._plan.session.started_at)

    def _read_ncu(self, kept: Path | None, progress: Callable[[float], None], trouble: str | None) -> None:
        plan = self._nsight
        profile = nsight_reports.ncu_profile(kept or self._files.report, plan.executable, progress)
        limit = None if plan.attach_to else plan.launch_limit
        if limit is not None and len(profile.launches) > limit:
            profile = profile._replace(launches=profile.launches[:limit])
            self._note(
                f"ncu stopped at the launch limit of {limit:,}, so later launches are missing. Raise --launch-limit "
                "(0 is none), or choose with --kernel and --launch-skip."
            )
        if plan.kernel is not None:
            self._note(f"Only kernels whose symbols match {plan.kernel} were measured.")
        if plan.launch_skip:
            self._note(f"ncu skipped the first {plan.launch_skip:,} launches.")
        ncu_csv.write(profile, self._writer)
        if plan.attach_to is not None:
            launches = [
                Profiled(each.full_name, each.shape, each.counters, each.card[1].name) for each in profile.launches
            ]
            is_in_order = not plan.launch_skip and len({each.pid for each in profile.launches}) == 1
            self._note(attach(Path(plan.attach_to), launches, kept, from_the_first=is_in_order, trouble=trouble))
            self.has_attached = kept is not None
