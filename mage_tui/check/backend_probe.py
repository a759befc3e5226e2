"""Tries each backend, for `doctor`."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from mage_tui.check.processes.worker_process import Nursery, WorkerFault
from mage_tui.check.task.candidates import BACKENDS
from mage_tui.errors import MageError

LIMIT_S = 120


class Probe(NamedTuple):
    backend: str
    works: bool
    finding: str
    fix: str | None = None


def probe_backends(python: str) -> Iterator[Probe]:
    try:
        with closing(Nursery(python, ["numpy"], {}, lambda: None)) as nursery:
            workers = {name: nursery.spawn() for name in BACKENDS}
            for name, worker in workers.items():
                worker.send("probe", backend=name)
            for name, worker in workers.items():
                try:
                    yield Probe(name, True, worker.receive(LIMIT_S)["finding"])
                except WorkerFault as fault:
                    yield Probe(name, False, fault.message.partition(" `mage-tui doctor`")[0], BACKENDS[name].needs)
    except MageError as error:
        yield Probe("all", False, str(error))
