"""Adds to a session's provenance what would delay the program to find out before it starts."""

import threading
import time
from collections import defaultdict
from pathlib import Path

from mage_tui.recorder.git import GitProbe
from mage_tui.recorder.library_versions import loaded_versions
from mage_tui.store.write.writer import SessionWriter

LAST_WAIT_S = 0.5
"""Someone waits for a session that has ended, so what is unknown by then stays so."""
MOST_PROCESSES_INSPECTED = 4
MOST_VERSIONS = 100


class ProvenanceWriter:
    def __init__(self, writer: SessionWriter) -> None:
        self._writer = writer
        known = writer.session.provenance
        self._git = GitProbe(writer.session.command, Path(known.folder)) if known and known.folder else None
        self._versions: set[tuple[str, str]] = set()
        self._inspectors: list[threading.Thread] = []

    def add_versions(self, payload: bytes) -> None:
        for line in payload.decode(errors="replace").splitlines():
            name, _, version = line.partition("=")
            if version and len(self._versions) < MOST_VERSIONS:
                self._versions.add((name[:80], version[:80]))

    def inspect(self, pid: int) -> None:
        """For a process that has started CUDA. On a thread, since its libraries may be on a network file system."""
        if len(self._inspectors) < MOST_PROCESSES_INSPECTED:
            thread = threading.Thread(target=lambda: self._versions.update(loaded_versions(pid)), daemon=True)
            self._inspectors.append(thread)
            thread.start()

    def keep_up(self) -> None:
        """Before each commit. Where processes differ in a version, all of them are kept."""
        if not self._versions and not (self._git and self._git.commit):
            return
        by_name = defaultdict(list)
        for name, version in sorted(self._versions.copy()):
            by_name[name].append(version)
        commit = (
            {"git_commit": self._git.commit, "git_dirty": self._git.dirty} if self._git and self._git.commit else {}
        )
        self._writer.update_provenance(versions={name: " and ".join(each) for name, each in by_name.items()}, **commit)

    def finish(self) -> None:
        deadline = time.monotonic() + LAST_WAIT_S
        if self._git is not None:
            self._git.stop(LAST_WAIT_S)
        for thread in self._inspectors:
            thread.join(max(0, deadline - time.monotonic()))
