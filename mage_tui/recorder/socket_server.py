"""Accepts the program's connections and hands their frames to the right Process."""

import os
import selectors
import socket
import struct
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from mage_tui.agent import wire
from mage_tui.analysis.launches.arrays import ORDERED_LAUNCH, Array, concatenated
from mage_tui.recorder import gap_tracker
from mage_tui.recorder.catalog import Catalog
from mage_tui.recorder.frames import FrameSplitter, WireError
from mage_tui.recorder.process import Process
from mage_tui.recorder.unfinished_launches import SENDING_NS
from mage_tui.records import Unfinished

MOST_UNFINISHED = 96
NO_WINDOW = "A process ended before sampling had recorded any of it. Record a short program whole."
RESUMING_NS = 10**9
"""A collector that outlives its connection by this long could not make another."""


@dataclass(eq=False)
class Connection:
    """One sender's stream of frames, which outlasts its socket where the program closes that."""

    socket: socket.socket
    splitter: FrameSplitter = field(default_factory=FrameSplitter)
    process: Process | None = None
    role: int = 0
    received_bytes: int = 0
    stream: int | None = None
    """The number by which the sender resumes it."""
    sender: int = 0
    """The thread that would, or 0."""
    closed_at: int = 0
    sender_seen_at: int = 0

    def look_for_sender(self, now: int) -> bool:
        """Returns whether it lives. A thread loses its executable before its process closes any descriptor."""
        try:
            os.readlink(f"/proc/{self.process and self.process.pid}/task/{self.sender}/exe")
        except PermissionError:
            pass
        except OSError:
            return False
        self.sender_seen_at = now
        return True

    def take_unsent(self, socket_path: str) -> bytes:
        """Returns the rest of the stream, if the process left it on disk since we were too far behind when it ended."""
        if self.stream is None:
            return b""
        path = wire.unsent_path(socket_path, self.stream)
        with suppress(OSError, struct.error), open(path, "rb") as file:
            os.unlink(path)
            (offset,) = wire.NUMBER.unpack(file.read(wire.NUMBER.size))
            # It may have sent some of that after all.
            if offset <= self.received_bytes:
                return file.read()[self.received_bytes - offset :]
        return b""


class Server:
    def __init__(
        self, listener: socket.socket, selector: selectors.BaseSelector, catalog: Catalog, note: Callable[[str], None]
    ) -> None:
        self._listener = listener
        self._selector = selector
        self._catalog = catalog
        self._note = note
        self._connections: dict[socket.socket, Connection] = {}
        self._parted: list[Connection] = []
        """Closed, while their senders live and may resume them."""
        self._processes: list[Process] = []
        self._dropped_by_ended = 0
        self._never_ended: list[Unfinished] = []
        self._rounds: deque[tuple[int, int]] = deque()
        self.settled = 0
        """All that was sent before this moment has been taken."""
        listener.setblocking(False)
        selector.register(listener, selectors.EVENT_READ, self._accept)

    @property
    def pids(self) -> frozenset[int]:
        return frozenset(process.pid for process in self._processes)

    @property
    def dropped(self) -> int:
        return self._dropped_by_ended + sum(process.dropped for process in self._processes)

    @property
    def arrived(self) -> int:
        """All that was launched before this moment has run and been taken."""
        sent = self.settled - SENDING_NS
        return min([sent, *(process.arrived_until(sent) for process in self._processes)])

    @property
    def window_overhead(self) -> float | None:
        """The share of a window's time that recording takes, in the process that it slows most."""
        return max(filter(None, (process.windows.overhead for process in self._processes)), default=None)

    @property
    def has_connections(self) -> bool:
        return bool(self._connections)

    def take_launches(self) -> Array:
        began = time.monotonic_ns()
        # Looked for first, since a sender may connect again just before it ends.
        abandoned = [connection for connection in self._parted if not connection.look_for_sender(began)]
        self._accept()
        emptied = [self._read(connection) for connection in list(self._connections.values())]
        for connection in abandoned:
            self._end(connection)
        now = time.monotonic_ns()
        if all(emptied):
            self._rounds.append((began, now))
        launches = concatenated(
            [np.empty(0, ORDERED_LAUNCH), *(process.take_launches(now) for process in self._processes)]
        )
        self._report_unfinished(now)
        self._catalog.provenance.keep_up()
        if any(each.is_done and each.windows.is_sampled and not each.windows.has_recorded for each in self._processes):
            self._note(NO_WINDOW)
        self._dropped_by_ended += sum(process.dropped for process in self._processes if process.is_done)
        self._processes = [process for process in self._processes if not process.is_done]
        waiting_since = min((process.waiting_since(now + 1) for process in self._processes), default=now + 1)
        while self._rounds and self._rounds[0][1] < waiting_since:
            self.settled = self._rounds.popleft()[0]
        return launches

    def _report_unfinished(self, now: int) -> None:
        in_flight: list[Unfinished] = []
        for process in self._processes:
            (self._never_ended if process.is_done else in_flight).extend(process.unfinished(now))
        del self._never_ended[MOST_UNFINISHED:]
        self._catalog.set_unfinished([*self._never_ended, *in_flight[:MOST_UNFINISHED]])

    def hang_up(self) -> None:
        self._accept()
        for connection in list(self._connections.values()):
            self._read(connection)
            self._part(connection)
        for connection in list(self._parted):
            self._end(connection)
        self._catalog.provenance.finish()

    def _accept(self) -> None:
        while True:
            try:
                accepted, _ = self._listener.accept()
            except OSError:
                return
            accepted.setblocking(False)
            self._connections[accepted] = Connection(accepted)
            self._selector.register(accepted, selectors.EVENT_READ, lambda each=accepted: self._hear(each))
            self._hear(accepted)

    def _hear(self, peer: socket.socket) -> None:
        if peer in self._connections:
            self._read(self._connections[peer])

    def _read(self, connection: Connection) -> bool:
        """Returns whether it read all. Bounded, so that one busy process cannot hold up the rest."""
        peer = connection.socket
        for _ in range(16):
            if peer not in self._connections:
                return True
            try:
                data = peer.recv(1 << 18)
            except BlockingIOError:
                return True
            except OSError:
                data = b""
            connection = self._connections[peer]
            if data:
                self._dispatch(connection, data)
            else:
                self._part(connection)
                if not connection.sender:
                    self._end(connection)
        return False

    def _dispatch(self, connection: Connection, data: bytes) -> None:
        now = time.monotonic_ns()
        connection.received_bytes += len(data)
        try:
            for kind, payload in connection.splitter.feed(data):
                if kind == wire.VERSIONS:
                    self._catalog.provenance.add_versions(payload)
                elif connection.process is None and kind == wire.RESUME:
                    self._dispatch(self._resume(connection, payload), connection.splitter.take_unread())
                elif connection.process is None:
                    self._greet(connection, kind, payload)
                elif kind == wire.STREAM:
                    (connection.stream,) = wire.NUMBER.unpack(payload)
                elif kind == wire.SENDER:
                    (connection.sender,) = wire.NUMBER.unpack(payload)
                elif kind == wire.DRAINED:
                    connection.process.drained(connection.role)
                elif kind == wire.NOTE:
                    self._note(payload.decode(errors="replace"))
                else:
                    connection.process.receive(kind, payload, now)
        except (WireError, ValueError, KeyError, struct.error, msgspec.MsgspecError) as error:
            self._note(f"A process sent something unreadable ({error}), so the rest of its records are missing.")
            connection.stream = None
            self._part(connection)
            self._end(connection)
            if connection.process is not None:
                connection.process.gaps.add(connection.process.heard_until, None, gap_tracker.UNREADABLE)

    def _resume(self, new: Connection, payload: bytes) -> Connection:
        """Moves a stream to its new socket, once all that came by the earlier ones has been read."""
        (stream,) = wire.NUMBER.unpack(payload)
        for peer in list(self._connections)[: list(self._connections).index(new.socket)]:
            self._hear(peer)
        old = next((each for each in [*self._connections.values(), *self._parted] if each.stream == stream), None)
        if old is None:
            self._catalog.gaps_of(None).add(time.monotonic_ns(), None, gap_tracker.DISCONNECTED)
            raise WireError("the rest of a stream that has ended")
        self._part(old)
        self._parted.remove(old)
        self._connections[new.socket] = resumed = replace(old, socket=new.socket)
        return resumed

    def _greet(self, connection: Connection, kind: int, payload: bytes) -> None:
        version, role, pid = wire.HELLO_FIELDS.unpack(payload)
        if (kind, version) != (wire.HELLO, wire.VERSION):
            raise WireError("the greeting of another version")
        # After an exec the pid is the same, but the numbering of names and calls starts again.
        process = next((each for each in reversed(self._processes) if each.pid == pid), None)
        if process is None or role in process.roles_seen:
            process = Process(pid, self._catalog)
            self._processes.append(process)
        process.roles_seen.add(role)
        process.roles_open.add(role)
        connection.process, connection.role = process, role
        if role == wire.COLLECTOR:
            self._catalog.provenance.inspect(pid)

    def _part(self, connection: Connection) -> None:
        if self._connections.pop(connection.socket, None) is not None:
            self._selector.unregister(connection.socket)
            connection.socket.close()
            connection.closed_at = time.monotonic_ns()
            self._parted.append(connection)

    def _end(self, connection: Connection) -> None:
        """Finishes a parted connection's stream, unless it has been resumed."""
        if connection not in self._parted:
            return
        self._parted.remove(connection)
        if rest := connection.take_unsent(self._listener.getsockname()):
            self._dispatch(connection, rest)
        if (process := connection.process) is None:
            return
        process.roles_open.discard(connection.role)
        if connection.role == wire.AGENT:
            process.lose_agent(connection.closed_at)
        else:
            process.lose_collector(connection.closed_at)
            if connection.sender_seen_at > connection.closed_at + RESUMING_NS:
                process.gaps.add(process.heard_until, time.monotonic_ns(), gap_tracker.DISCONNECTED)
