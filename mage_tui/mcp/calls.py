"""Hands a call to a worker, and passes its progress on."""

import asyncio
import json
import socket
import subprocess
import threading
import time
from collections.abc import Awaitable, Callable

from mage_tui.errors import MageError
from mage_tui.mcp.answers import Fields
from mage_tui.system.helper_process import helper_command

HEARTBEAT_S = 2.0
"""Clients may give up on a call that says nothing."""
LEAST_PERIOD_S = 0.2
LONGEST_LINE = 1 << 24
STDERR = 2

Report = Callable[[float, str], Awaitable[None]]
"""Takes the seconds since the call began, and what it is doing."""


async def call_in_worker(name: str, arguments: Fields, report: Report) -> str:
    """Returns the answer as JSON. Cancelling this hangs up on the worker, which then ends what it started."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            try:
                # In a session of its own, so that it can still clean up when a client kills the server's group.
                worker = subprocess.Popen(
                    helper_command("mage_tui.mcp.worker"), stdin=theirs.fileno(), stdout=STDERR, start_new_session=True
                )
            except OSError as error:
                raise MageError(f"Cannot start a process for the call: {error.strerror}.") from error
        threading.Thread(target=worker.wait, daemon=True).start()
        reader, writer = await asyncio.open_unix_connection(sock=ours.dup(), limit=LONGEST_LINE)
        try:
            writer.write(json.dumps({"name": name, "arguments": arguments}).encode() + b"\n")
            return await _await_answer(reader, report, name)
        finally:
            writer.transport.abort()


async def _await_answer(reader: asyncio.StreamReader, report: Report, doing: str) -> str:
    began, reported_s, reported = time.monotonic(), 0.0, doing
    while True:
        try:
            async with asyncio.timeout(LEAST_PERIOD_S):
                news = json.loads(await reader.readline())
        except TimeoutError:
            news = {}
        except (OSError, ValueError):
            raise MageError("The call's process died, perhaps for lack of memory.", "See the server's log.") from None
        if "answer" in news:
            return str(news["answer"])
        if "error" in news:
            raise MageError(news["error"])
        doing, elapsed_s = news.get("progress", doing), round(time.monotonic() - began, 2)
        if elapsed_s - reported_s >= (HEARTBEAT_S if doing == reported else LEAST_PERIOD_S):
            reported_s, reported = elapsed_s, doing
            await report(elapsed_s, doing)
