"""The choice of backend, checked before anything starts."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mage_tui.errors import MageError
from mage_tui.records import NsightPlan

Name = Literal["triton", "nsys", "ncu"]

LAUNCH_LIMIT = 100
"""ncu replays each launch some twenty times, saving and restoring the GPU's memory, so each takes up to seconds."""
LAUNCHES_A_CONFIGURATION = 3


@dataclass(frozen=True)
class Backend:
    """The fields after `name` are ncu's."""

    name: Name = "triton"
    kernel: str | None = None
    launch_limit: int | None = None
    """None is the default, and 0 is no limit."""
    launch_skip: int = 0
    attach_to: str | None = None
    """A session, as the command line names one."""

    def plan(self, *, output: Path | None, force: bool, ops: bool) -> NsightPlan | None:
        """None for the default backend."""
        if self.name != "ncu" and self != Backend(self.name):
            raise MageError("--kernel, --launch-limit, --launch-skip and --attach-to go with --backend ncu.")
        if self.name == "triton":
            return None
        from mage_tui.importers import nsight_tools
        from mage_tui.store.live.nsight_files import report_beside

        if ops:
            raise MageError(f"--ops works only with the default backend. Leave out --ops or --backend {self.name}.")
        self._check_kernel()
        executable = nsight_tools.require(self.name, f"--backend {self.name}")
        nsight_tools.answer(executable, "--version")
        if self.name == "nsys" and (problem := nsight_tools.importer_problem(executable)):
            raise MageError(f"{executable} would write only a .qdstrm, since {problem}. {nsight_tools.IMPORTER_CURE}")
        if output is not None and not force and os.path.lexists(report := report_beside(output, f".{self.name}-rep")):
            raise MageError(
                f"{report} exists, where {self.name}'s report would go. Choose another --output, or --force."
            )
        if self.name == "nsys":
            return NsightPlan("nsys", executable, force)
        if self.attach_to is not None and output is not None:
            raise MageError("--attach-to adds to a session, and --output makes one. Choose one.")
        usual = LAUNCH_LIMIT if self.attach_to is None else LAUNCHES_A_CONFIGURATION
        limit = usual if self.launch_limit is None else self.launch_limit or None
        return NsightPlan("ncu", executable, force, self.kernel, limit, self.launch_skip, self._session_file())

    def _check_kernel(self) -> None:
        try:
            re.compile(self.kernel or "")
        except re.error as error:
            raise MageError(f"--kernel {self.kernel} is not a regular expression: {error}.") from None
        if self.kernel == "":
            raise MageError("--kernel is empty. Give a part of a kernel's name, or leave it out.")

    def _session_file(self) -> str | None:
        if self.attach_to is None:
            return None
        from mage_tui.api.counters import check_attachable
        from mage_tui.store.history import history

        path = history.find(self.attach_to)
        check_attachable(path)
        return os.path.realpath(path)
