"""Plain `mage-tui`: the GPUs and their processes, above the history."""

import sys

from mage_tui.cli.common import quick_imports, width_of, write
from mage_tui.cli.list import print_history


def show_home(columns: str | None, theme: str | None) -> None:
    with quick_imports():
        from mage_tui.api.machine import LocalMachine
        from mage_tui.cli.screen import Screen, has_terminal

    screen, machine = Screen(columns, theme), LocalMachine()
    if has_terminal():
        try:
            screen.show(None, machine=machine)
        finally:
            machine.leave()
        return
    if (state := machine.read()).gpus:
        from mage_tui.report.machine_table import render_machine

        write(f"{render_machine(state, width_of(sys.stdout))}\n", sys.stdout)
    print_history()
