"""The attempts of a job that was restarted or requeued: what their files are called, and which belong to the last."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mage_tui.records import SessionInfo
from mage_tui.store.format.schema import SUFFIX

_ATTEMPT = re.compile(r"\.attempt[0-9]+$")
_END_SLACK_S = {"running": 15.0, "lost": -1.0}
"""A copy from another host is up to a period behind, and a recorder waits a little for a status that never comes."""


class Task(NamedTuple):
    """One session of a folder."""

    path: Path
    host: str | None
    session: SessionInfo

    @property
    def role(self) -> str:
        """Returns the name without attempt and host, since a requeued job may get other hosts."""
        name = first_stem(self.path)
        return name.replace(self.host, "{host}") if self.host else name

    @property
    def ended_at(self) -> float:
        return self.session.started_at + self.session.elapsed_ns / 1e9 + _END_SLACK_S.get(self.session.status, 0)


def attempt_path(first: Path, number: int) -> Path:
    """`3.mage` for the first attempt, and `3.attempt2.mage` for the second."""
    stem = first.name.removesuffix(SUFFIX)
    return first if number == 1 else first.with_name(f"{stem}.attempt{number}{first.name[len(stem) :]}")


def first_stem(path: Path) -> str:
    """The name of the first attempt's file, without its suffix."""
    return _ATTEMPT.sub("", path.name.removesuffix(SUFFIX))


def earlier_attempts(tasks: Iterable[Task]) -> set[Path]:
    """The files that are not of the last attempt.

    An attempt begins with a task that takes over the role of one that has ended. Numbers in names cannot tell, since a
    rank may miss an attempt. A task that ran on while another was restarted belongs to both.
    """
    ordered = sorted(tasks, key=lambda task: task.session.started_at)
    replaced: set[Path] = set()
    by_role: dict[str, list[Task]] = {}
    restarted_at = -math.inf
    for task in ordered:
        alike = by_role.setdefault(task.role, [])
        ended = [each for each in alike if each.ended_at <= task.session.started_at]
        if any(each.session.started_at >= restarted_at for each in ended):
            restarted_at = task.session.started_at
        replaced.update(each.path for each in ended)
        alike.append(task)
    over = (task for task in ordered if max(task.session.started_at, task.ended_at) < restarted_at)
    return replaced | {task.path for task in over}
