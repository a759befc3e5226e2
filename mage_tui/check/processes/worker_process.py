"""Starts workers in the user's Python, talks to them under a time limit, and says how one died."""

import itertools
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mage_tui.check.workers.faults import Fault
from mage_tui.errors import FileError, MageError, Unavailable

FORK_SERVER = Path(__file__).parent.parent / "workers" / "fork_server.py"
IMPORT_LIMIT_S = 600
POLL_S = 0.05
LOG_TAIL_BYTES, LOG_TAIL_LINES = 8192, 20
MOST_LOG_BYTES = 16 << 20
TRANSFER_BYTES = 64 << 20
"""The size of the shared memory through which outputs reach the oracle."""
# Each of these would change what is timed.
_MISLEADING_VARIABLES = ("CUDA_LAUNCH_BLOCKING", "NUMBA_DISABLE_JIT")

Answer = dict[str, Any]


class ForkServer:
    """The command's side of the fork server. `on_wait` is called during every wait, and may raise to end it.

    The first `early` workers create their CUDA contexts during the imports."""

    def __init__(
        self,
        python: str,
        modules: Iterable[str],
        variables: Mapping[str, str],
        on_wait: Callable[[], None],
        early: int = 0,
    ) -> None:
        self.on_wait, self._python, self._serial = on_wait, python, itertools.count()
        try:
            self.scratch = Path(tempfile.mkdtemp(prefix="mage-check-"))
        except OSError as error:
            raise FileError(f"Cannot make a temporary folder: {error.strerror}.", "Check TMPDIR.") from error
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        inherited = {name: value for name, value in os.environ.items() if name not in _MISLEADING_VARIABLES}
        self._log, self._is_ready = self.scratch / "fork_server.log", False
        with theirs, self._log.open("wb") as log, open(os.memfd_create("mage-transfer"), "wb") as transfer:
            transfer.truncate(TRANSFER_BYTES)
            self._process = subprocess.Popen(
                [python, "-u", str(FORK_SERVER), str(theirs.fileno()), str(self.scratch), str(early), *sorted(modules)],
                env=inherited | dict(variables) | {"MAGE_TUI_TRANSFER": str(transfer.fileno())},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno(), transfer.fileno()],
                start_new_session=True,
            )

    def new_folder(self) -> Path:
        folder = self.scratch / str(next(self._serial))
        folder.mkdir()
        return folder

    def wait_until_ready(self) -> None:
        if not self._is_ready:
            deadline = time.monotonic() + IMPORT_LIMIT_S
            while not select.select([self._control], [], [], POLL_S)[0]:
                self.on_wait()
                if time.monotonic() > deadline:
                    raise MageError(f"{self._python} took over {IMPORT_LIMIT_S} s to import the task's libraries.")
            self._answer()
            self._is_ready = True

    def spawn(self) -> "Worker":
        self.wait_until_ready()
        folder, (ours, theirs) = self.new_folder(), socket.socketpair()
        with theirs, suppress(OSError):
            socket.send_fds(self._control, [json.dumps({"log": str(folder / "log")}).encode()], [theirs.fileno()])
        return Worker(self, ours, self._answer(), folder)

    def end(self, pid: int) -> int:
        """Kills a worker, and returns its exit status, which is negative for a signal."""
        with suppress(OSError):
            self._control.send(json.dumps({"end": pid}).encode())
        return self._answer()

    def close(self) -> None:
        """Disconnects. The fork server then ends its workers, as it does if this process dies."""
        self._control.close()
        if not self._is_ready:
            # With the early workers, which are in its group until they are given work.
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(30)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _answer(self) -> int:
        with suppress(OSError, ValueError):
            return int(self._control.recv(64))
        reason = (_tail(self._log).splitlines() or ["it was killed"])[-1].rstrip(".")
        raise Unavailable(
            f"Cannot run workers under {self._python}: {reason}. It needs NumPy.",
            "--python chooses another.",
            "bad_python",
        )


class Worker:
    def __init__(self, fork_server: ForkServer, connection: socket.socket, pid: int, folder: Path) -> None:
        self._fork_server, self._connection, self._pid, self.folder = fork_server, connection, pid, folder
        self._status: int | None = None
        self._is_paused, self._unread = False, bytearray()

    def ask(self, verb: str, limit_s: float, /, **fields: Any) -> Answer:
        self.send(verb, **fields)
        return self.receive(limit_s)

    def send(self, verb: str, /, **fields: Any) -> None:
        self.resume()
        with suppress(OSError):
            self._connection.sendall(json.dumps({"verb": verb, **fields}).encode() + b"\n")

    def receive(self, limit_s: float) -> Answer:
        """Raises Fault."""
        waited_s, poller = 0.0, select.poll()
        poller.register(self._connection, select.POLLIN)
        while b"\n" not in self._unread:
            self._fork_server.on_wait()
            self._cap_log()
            if poller.poll(POLL_S * 1000):
                self._unread += self._read()
            # By the polls, so that a Ctrl-Z of this command does not count against the candidate.
            elif (waited_s := waited_s + POLL_S) > limit_s:
                raise self.hung(limit_s)
        line, _, self._unread = self._unread.partition(b"\n")
        try:
            answer: Answer = json.loads(line)
        except ValueError:
            raise Fault("tampering", "It wrote to the connection of its worker.") from None
        if "fault" in answer:
            fault = Fault(**answer["fault"])
            if fault.cause in ("exit", "crash"):
                fault.detail = _tail(self.folder / "log")
            raise fault
        return answer

    def fileno(self) -> int:
        return self._connection.fileno()

    def has_answered(self) -> bool:
        """Whether `receive` has something to read, or a death to report."""
        self._cap_log()
        poller = select.poll()
        poller.register(self, select.POLLIN)
        return b"\n" in self._unread or bool(poller.poll(0))

    def resume(self) -> None:
        if self._is_paused:
            self._signal(signal.SIGCONT)
            self._is_paused = False

    def pause(self) -> None:
        """Stops the process, whose threads would otherwise spin while another is timed."""
        self._signal(signal.SIGSTOP)
        self._is_paused = True

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def close(self, *, wait: bool = True) -> None:
        """Ends the process. Releasing a GPU takes it a while; without `wait`, the fork server waits as it closes."""
        if not wait:
            self.kill()
            self._status = -signal.SIGKILL if self._status is None else self._status
        self._end()
        self._connection.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _cap_log(self) -> None:
        """Truncates its log, since a loop that prints could fill the disk within the time limit."""
        with suppress(OSError):
            if os.path.getsize(log := self.folder / "log") > MOST_LOG_BYTES:
                os.truncate(log, 0)

    def _read(self) -> bytes:
        with suppress(OSError):
            if data := self._connection.recv(1 << 20):
                return data
        # The connection closes a moment before the process has its status.
        time.sleep(POLL_S)
        status, printed = self._end(), _tail(self.folder / "log")
        if status >= 0:
            raise Fault("exit", f"Its process exited with {status} before it returned a result.", printed)
        hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
        name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
        raise Fault("crash", f"Its process was killed by {name}{hint}.", printed)

    def hung(self, limit_s: float) -> Fault:
        """Ends it, and says where it was."""
        # The worker answers this by printing where it is.
        with suppress(OSError):
            os.kill(self._pid, signal.SIGUSR1)
        time.sleep(2 * POLL_S)
        self._end()
        return Fault("timeout", f"It did not respond in {limit_s:g} s.", _tail(self.folder / "log"))

    def _signal(self, number: int) -> None:
        if self._status is None:
            with suppress(OSError):
                os.killpg(self._pid, number)

    def _end(self) -> int:
        if self._status is None:
            self._status = self._fork_server.end(self._pid)
            self._connection.close()
        return self._status


def _tail(log: Path) -> str:
    """The end of a log, without the frames of the workers' own code."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - LOG_TAIL_BYTES))
            lines = file.read().decode(errors="replace").splitlines()
    except OSError:
        return ""
    kept = [line[:400] for line in lines if line.strip() and str(FORK_SERVER.parent) not in line]
    return "\n".join([line for line in kept if not line.startswith("Extension modules:")][-LOG_TAIL_LINES:])
