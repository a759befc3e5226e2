"""What a command that records starts first, so that other processes work while it loads the rest."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mage_tui.launch.recorder_process import recorder_started_ahead as recorder_started_ahead

if TYPE_CHECKING:
    from mage_tui.launch.program import Form, Program


@contextmanager
def program_ahead(form: "Form", words: Sequence[str], python: str | None) -> Iterator[Callable[[], "Program"]]:
    """Works out what to run beside the block. After the block, the function returns the program, or raises.

    That starts the program's Python from a thread, which may fail if the block changes the environment.
    """
    from mage_tui.launch.program import resolve

    outcomes: list[Program | Exception] = []

    def find() -> None:
        try:
            outcomes.append(resolve(form, words, python))
        except Exception as error:
            outcomes.append(error)

    def result() -> "Program":
        if isinstance(outcomes[0], Exception):
            raise outcomes[0]
        return outcomes[0]

    thread = threading.Thread(target=find, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        find()
    yield result
    if thread.is_alive():
        thread.join()
