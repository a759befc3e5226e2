"""What the nsys and ncu backends share."""

from abc import abstractmethod
from pathlib import Path

from mage_tui.backends.external_tool import Diagnosis, ExternalTool, ToolOutput
from mage_tui.backends.plans import ToolPlan
from mage_tui.errors import MageError
from mage_tui.importers import nsight_tools


class NsightTool(ExternalTool):
    name: nsight_tools.Tool

    def find(self) -> str:
        executable = nsight_tools.require(self.name, f"--backend {self.name}")
        nsight_tools.answer(executable, "--version")
        return executable

    def diagnose(self) -> Diagnosis:
        name = self.name
        if (path := nsight_tools.locate(name)) is None:
            fix = f"Only --backend {name} and .{name}-rep files need it. {nsight_tools.install_advice(name)}"
            return "missing", f"not found: {nsight_tools.why_missing(name)}", fix
        try:
            found = f"{nsight_tools.version_of(path) or 'unknown version'}, {path}"
        except MageError as error:
            return "missing", str(error), None
        limit = self._limitation(path)
        return ("ok", found, None) if limit is None else ("limited", f"{found}; {limit[0]}", limit[1])

    def advice(self, log: str) -> str | None:
        return nsight_tools.cure_for(log)

    def read(self, plan: ToolPlan, output: ToolOutput) -> bool:
        if not output.report.exists():
            if self.advice(output.log) is None:
                output.note(self._why_no_report(plan, output))
            return False
        kept = output.keep(output.report)
        if version := nsight_tools.version_of(plan.executable):
            output.writer.describe(versions={self.name: version})
        self._import(plan, output, kept)
        return plan.attach_to is not None and kept is not None

    def _why_no_report(self, plan: ToolPlan, output: ToolOutput) -> str:
        said = nsight_tools.last_words(output.log)
        return f"{self.name} left no report, and said: {said} `mage-tui doctor` checks the setup."

    @abstractmethod
    def _limitation(self, executable: str) -> tuple[str, str] | None:
        """What keeps an installed tool from working, and its fix."""

    @abstractmethod
    def _import(self, plan: ToolPlan, output: ToolOutput, kept: Path | None) -> None: ...
