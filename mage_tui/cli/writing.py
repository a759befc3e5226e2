"""What the commands that write a file of a session share."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

session_output_option = click.option(
    "--output", metavar="FILE", type=click.Path(path_type=Path), help="Save the session here; the history links to it."
)
force_option = click.option("--force", is_flag=True, help="Overwrite the --output file.")


def named_inputs(session: str) -> list[Path]:
    """Another profiler's file opens as a session that lies elsewhere, and must not be overwritten either."""
    return [Path(os.path.expanduser(session))]


@contextmanager
def interruptible() -> Iterator[None]:
    """SIGTERM and SIGHUP act as Ctrl-C does, so that a half-written file is removed."""
    numbers = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    taken = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
