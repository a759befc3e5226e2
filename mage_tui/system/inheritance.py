"""What we inherited and the program must inherit too, although Python changes it as it starts."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from mage_tui.system.pids import KnownProcess

LOCALE_VARIABLE = "LC_CTYPE"
_COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_PASS_DISPOSITIONS_ON = ("sh", "ash", "bash", "busybox", "dash", "ksh", "ksh93", "mksh", "zsh", "time", "timeout")


def undo_locale_coercion() -> None:
    """Gives LC_CTYPE its first value in the environment. In a C locale Python sets it, for its children too."""
    if os.environ.get(LOCALE_VARIABLE) in _COERCED_LOCALES:
        with suppress(OSError):
            settings = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
            first = [value for name, _, value in (each.partition("=") for each in settings) if name == LOCALE_VARIABLE]
            if first:
                os.environ[LOCALE_VARIABLE] = first[0]
            else:
                del os.environ[LOCALE_VARIABLE]


def reserve_standard_descriptors() -> None:
    """Keeps our own files off any of the first three that is closed. The program still finds it closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def ignored_signals() -> list[int]:
    """The signals that the program would have started with ignored.

    Python ignores SIGPIPE and SIGXFSZ without noting how they were, so those are read from a parent that is known to
    pass its own on. Others, such as Python or sshd, ignore them for themselves alone.
    """
    ignored = {int(number) for number in signal.valid_signals() if signal.getsignal(number) == signal.SIG_IGN}
    parent, name = KnownProcess.of(os.getppid()), ""
    with suppress(OSError):
        name = os.path.basename(os.readlink(f"/proc/{parent.pid}/exe"))
    reset = {number for number in _IGNORED_BY_PYTHON if not (name in _PASS_DISPOSITIONS_ON and parent.ignores(number))}
    return sorted(ignored - reset)


def inherited_descriptors() -> list[int]:
    """What the shell opened for the program, as in `--config <(...)`. Python's own are not inheritable."""
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if os.get_inheritable(descriptor):
                found.append(descriptor)
    return found
