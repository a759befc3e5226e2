"""The choice of backend, checked before anything starts."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from mage_tui.backends import BACKENDS, DEFAULT, Name
from mage_tui.backends.external_tool import tool_of
from mage_tui.backends.plans import ToolPlan
from mage_tui.errors import AlreadyExists, MageError
from mage_tui.store.live.nsight_files import report_beside

LAUNCH_LIMIT = 100
"""ncu replays each launch some twenty times, saving and restoring the GPU's memory, so each takes up to seconds."""
LAUNCHES_PER_CONFIGURATION = 3


@dataclass(frozen=True)
class Backend:
    """The fields after `name` need a backend with launch filters."""

    name: Name = DEFAULT
    kernel: str | None = None
    launch_limit: int | None = None
    """None is the default, and 0 is no limit."""
    launch_skip: int = 0
    attach_to: str | None = None
    """A session, as the command line names one."""

    @property
    def has_unusable_filters(self) -> bool:
        return not BACKENDS[self.name].has_launch_filters and self != Backend(self.name)

    def plan(self, *, output: Path | None, force: bool, ops: bool, memory: bool) -> ToolPlan | None:
        """Checks the choice against the backend's traits and the machine. None for mage-tui's own collector."""
        traits = BACKENDS[self.name]
        if self.has_unusable_filters:
            raise MageError("--kernel, --launch-limit, --launch-skip and --attach-to go with --backend ncu.")
        if (ops or memory) and not traits.has_agent:
            raise MageError(
                f"Recording {'ops' if ops else 'memory'} works only with the default backend.",
                f"Leave out {'--ops' if ops else '--memory'} or --backend {self.name}.",
                "ops_unsupported",
            )
        if (tool := tool_of(self.name)) is None:
            return None
        self._check_kernel()
        executable = tool.find()
        if output is not None and not force and os.path.lexists(report := report_beside(output, tool.report_suffix)):
            raise AlreadyExists(
                f"{report} exists, where {self.name}'s report would go.",
                "Choose another --output, or --force.",
                "output_exists",
            )
        if not traits.has_launch_filters:
            return ToolPlan(self.name, executable, force)
        if self.attach_to is not None and output is not None:
            raise MageError("--attach-to adds to a session, and --output makes one.", "Choose one.")
        usual = LAUNCH_LIMIT if self.attach_to is None else LAUNCHES_PER_CONFIGURATION
        limit = usual if self.launch_limit is None else self.launch_limit or None
        return ToolPlan(self.name, executable, force, self.kernel, limit, self.launch_skip)

    def _check_kernel(self) -> None:
        try:
            re.compile(self.kernel or "")
        except re.error as error:
            raise MageError(f"The kernel filter {self.kernel} is not a regular expression: {error}.") from None
        if self.kernel == "":
            raise MageError("The kernel filter is empty.", "Give a part of a kernel's name, or leave it out.")
