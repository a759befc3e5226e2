"""Finds armed processes, and asks them to record. agent/collector_parts/attaching.c is the other end."""

import os
import re
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

REPLY_WAIT_S = 10.0


def _prefix() -> str:
    return f"mage-tui/{os.stat('/proc/self/ns/pid').st_ino}/"


def is_ours(pid: int) -> bool:
    """Whether it runs as this user."""
    with suppress(OSError, IndexError):
        real, effective = Path(f"/proc/{pid}/status").read_bytes().split(b"\nUid:")[1].split()[:2]
        return int(real) == int(effective) == os.geteuid()
    return False


def armed_pids() -> set[int]:
    """Returns this user's processes that are armed and have started CUDA."""
    with suppress(OSError):
        names = re.findall(rf" @{_prefix()}(\d+)$".encode(), Path("/proc/net/unix").read_bytes(), re.MULTILINE)
        return set(filter(is_ours, map(int, names)))
    return set()


def ask(pid: int, request: Sequence[str]) -> bytes:
    """Returns the reply, as agent/wire.py lists them, or nothing if that process does not answer."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(REPLY_WAIT_S)
        connection.connect(f"\0{_prefix()}{pid}")
        # Anyone can take such a name.
        if struct.unpack("i8x", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)) == (pid,):
            with suppress(ConnectionError):
                connection.sendall(b"".join(os.fsencode(each) + b"\0" for each in request))
            return connection.recv(1)
    return b""
