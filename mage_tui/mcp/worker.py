"""Answers one call, in a process of its own.

Standard input is a socket to the server. It brings one line of JSON, and takes lines with `progress` and then one with
`answer` or `error`. Its closing cancels the call, so the call's processes end even if the server is killed.
"""

import json
import os
import signal
import socket
import threading
import traceback
from contextlib import suppress

from mage_tui.errors import MageError
from mage_tui.masking import mask, masked
from mage_tui.mcp import tools
from mage_tui.mcp.answers import Fields, clipped, encoded
from mage_tui.mcp.hints import error_text
from mage_tui.mcp.tool import Call
from mage_tui.system.inheritance import undo_locale_coercion

LONGEST_ERROR = 2000


def main() -> None:
    undo_locale_coercion()
    line = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    with line.makefile("rb") as requests:
        if not (request := requests.readline()).endswith(b"\n"):
            return

    def tell(**news: object) -> None:
        with suppress(OSError):
            line.sendall(json.dumps(news).encode() + b"\n")

    call = Call(lambda words: tell(progress=clipped(mask(words).encode(errors="replace").decode())), threading.Event())
    try:
        answer = _answer(line, call, **json.loads(request))
        _stop_listening()
        tell(answer=encoded(masked(answer)))
    except KeyboardInterrupt:
        _stop_listening()
        tell(error="The call was interrupted.")
    except Exception as error:
        _stop_listening()
        if not isinstance(error, MageError):
            traceback.print_exc()
        message = error_text(error) if isinstance(error, MageError) else f"mage-tui failed: {error!r}"
        tell(error=clipped(mask(message).encode(errors="backslashreplace").decode(), LONGEST_ERROR))
    if call.cancelled.is_set() and os.getpgrp() == os.getpid():
        # Converters and probes that an interrupted call leaves are in our group. Recorders have their own.
        os.killpg(0, signal.SIGTERM)


def _answer(line: socket.socket, call: Call, name: str, arguments: Fields) -> Fields:
    tool = tools.load(name)

    def cancel(*_: object) -> None:
        is_first = not call.cancelled.is_set()
        call.cancelled.set()
        if is_first and not tool.heeds_cancelling:
            raise KeyboardInterrupt

    def watch() -> None:
        with suppress(OSError):
            line.recv(1)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    # A handler also undoes an inherited SIG_IGN, under which a program could not be interrupted.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, cancel)
    threading.Thread(target=watch, daemon=True).start()
    given = tool.parse(arguments)
    given.enter()
    return tool.answer(given, call)


def _stop_listening() -> None:
    """The server hangs up once it has the answer, and that is no cancelling."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
