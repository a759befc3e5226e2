"""Records a job that is running already."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from mage_tui.agent import wire
from mage_tui.backends import DEFAULT
from mage_tui.backends.plans import AttachPlan
from mage_tui.errors import NotFound, Unavailable
from mage_tui.launch import attaching
from mage_tui.launch.attaching import HOW_TO_ARM as HOW_TO_ARM
from mage_tui.launch.attaching import arming_variables as arming_variables
from mage_tui.launch.options import Options as Options
from mage_tui.launch.recording import Recording
from mage_tui.masking import masked_command
from mage_tui.masking.masker import secrets_in
from mage_tui.records import Provenance
from mage_tui.records.sampling import DEFAULT_BUDGET as DEFAULT_BUDGET
from mage_tui.store.live.live_folder import LiveFolder
from mage_tui.system import armed
from mage_tui.system.armed import armed_pids as armed_pids
from mage_tui.system.pids import KnownProcess
from mage_tui.system.rank_variables import launcher_rank

LEAVING_S = 3.0
"""How long a job may still be busy with the session before."""
LASTING_COST = (
    "Some cost stays in the job once CUPTI has been on, most of all in CUDA graphs. Its pace in pauses and later "
    "attachments includes that."
)
_REFUSALS = {
    wire.IS_RECORDED: ("is being recorded already", "Leave that session first."),
    wire.OTHER_VERSION: ("was armed by another version of mage-tui", "Attach with that one."),
    wire.OTHER_OWNER: ("belongs to another user", "Only its owner can attach."),
    wire.HAS_FAILED: ("could not load CUPTI, or reach this session's folder", "Run `mage-tui doctor` where it runs."),
}


def session_of(pid: int) -> Path | None:
    """Returns the live session that records this process or a parent of it."""
    lineage = KnownProcess.of(pid).lineage()
    records = (folder.run_record() for folder in LiveFolder.recording() if not folder.has_left())
    own = (each for each in records if each is not None and (each.program or each.attached) in lineage)
    return next((Path(each.target) for each in own), None)


def armed_jobs() -> list[int]:
    """Returns the pid to attach to for each armed job. That of ranks is their launcher's."""
    pids, jobs = armed_pids(), set()
    for pid in pids:
        lineage = [each.pid for each in KnownProcess.of(pid).lineage()]
        if lineage and pids.isdisjoint(lineage[1:]):
            is_worker = launcher_rank(pid) is not None and len(lineage) > 2 and armed.is_ours(lineage[1])
            jobs.add(lineage[is_worker and launcher_rank(lineage[1]) is None])
    return sorted(jobs)


class Attachment:
    """A session on a process and its descendants, sampled unless `options` say otherwise. It never signals them.

    It ends with `leave`, with the job, or with this process unless it `is_detached`. Without `waits`, the session
    may not be there yet to open.
    """

    def __init__(
        self,
        pid: int,
        *,
        name: str | None = None,
        output: Path | None = None,
        force: bool = False,
        options: Options | None = None,
        is_detached: bool = False,
        waits: bool = True,
    ) -> None:
        self._job, options = KnownProcess.of(pid), options or Options(budget=DEFAULT_BUDGET)
        pids = self._armed_members()
        words = [os.fsdecode(each) for each in attaching.read_process(pid, "cmdline").split(b"\0")[:-1]] or ["?"]
        words[0] = os.path.basename(words[0])
        provenance = Provenance(backend=DEFAULT, ops=options.ops, items_per_step=options.items_per_step)
        request: list[str] = []

        def plan(socket: Path, address: str) -> AttachPlan:
            request[:] = attaching.request_for(pids or [pid], socket, address, options)
            return AttachPlan(pid, tuple(request), is_detached)

        self.recording = Recording(
            masked_command(words),
            name=name,
            output=output,
            force=force,
            notes=(LASTING_COST,),
            provenance=replace(provenance, budget=options.budget, attached_pid=pid),
            secrets=secrets_in(words),
            attach=plan,
        )
        try:
            with ThreadPoolExecutor() as pool:
                replies = list(pool.map(lambda each: _ask(each, request), pids))
            if pids and wire.ATTACHED not in replies:
                what, advice = _REFUSALS.get(replies[0], ("does not answer", "It may be stopped, or ending."))
                raise Unavailable(f"Pid {pids[0]} {what}.", advice)
        except BaseException:
            self.recording.discard()
            raise
        self.recording.program_started(pid)
        self._has_left = False
        if waits:
            self.recording.wait_until_published()

    def _armed_members(self) -> list[int]:
        """Empty for a job that is armed, and has yet to start CUDA."""
        pid = self._job.pid
        if not self._job.is_alive():
            raise NotFound(f"There is no process {pid}.", "Plain `mage-tui` lists those on the GPUs.")
        if not armed.is_ours(pid):
            raise Unavailable(f"Pid {pid} belongs to another user.", "Only its owner can attach.")
        if session := session_of(pid):
            raise Unavailable(f"Pid {pid} is being recorded already.", f"Watch it with `mage-tui open {session}`.")
        family = [each.pid for each in self._job.family(whole=True) if each.pid != os.getpid()]
        problem = attaching.arm_from_outside(set(family) - armed_pids())
        if not (pids := sorted(armed_pids().intersection(family))) and not attaching.will_be_armed(pid):
            raise Unavailable(f"Pid {pid} is not armed{f', and {problem}' if problem else ''}.", HOW_TO_ARM)
        return pids

    def is_recording(self) -> bool:
        return self.recording.folder.is_recording()

    def wait(self, seconds: float, cancelled: Callable[[], bool] = lambda: False) -> None:
        """Returns after so long, or once the session has ended."""
        deadline = time.monotonic() + seconds
        while self.is_recording() and time.monotonic() < deadline and not cancelled():
            time.sleep(0.05)

    def leave(self) -> None:
        """Stops the recording, and waits for the finished session."""
        if not self._has_left:
            self._has_left = True
            self.recording.folder.ask_to_leave()
            self.recording.wait()


def _ask(pid: int, request: list[str]) -> bytes:
    deadline = time.monotonic() + LEAVING_S
    while (reply := armed.ask(pid, request)) == wire.IS_RECORDED and time.monotonic() < deadline:
        time.sleep(0.05)
    return reply
