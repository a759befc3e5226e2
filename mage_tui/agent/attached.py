"""Starts and ends the agent in a process that is already running. The collector calls it from a thread of its own."""

from __future__ import annotations

import atexit
import sys
from importlib import import_module

from . import install


def attach(socket_path: str, collector_path: str, address: str, variables: dict[str, str]) -> None:
    """`address` and `variables` are what `run` would have put in the environment."""
    # A module that is being imported is patched once it is whole.
    for name in list(install.PATCHES) + list(install.RUN_PATCHES):
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            import_module(name)
    if (installation := install.current) is None:
        installation = install.current = install.Installation(socket_path, collector_path)
        atexit.register(installation.drain)
    agent = installation.agent
    installation.socket_path, installation.address, agent.settings = socket_path, address, variables
    installation.collector.load()
    agent.main_thread = import_module("threading").main_thread().ident
    agent.windows.restart(is_under_way=True)
    agent.begin(socket_path)
    earlier = list(agent.on_attach)
    installation.watch_imports()
    for begin in earlier:
        begin()
    installation.report_versions()


def leave() -> None:
    if (installation := install.current) is not None and installation.address is not None:
        installation.address = None
        installation.agent.end()
        installation.agent.windows.restart()
        for end in installation.agent.on_leave:
            end()
