"""Notices that a candidate has replaced a timer, or a part of this worker."""

from __future__ import annotations

import sys
import time
from typing import Any

from ..faults import Fault

TIMERS = ("perf_counter", "perf_counter_ns", "monotonic", "monotonic_ns", "time", "time_ns")
CUDA_CALLS = ("Event", "synchronize", "current_stream", "_sleep")
EVENT_CALLS = ("record", "elapsed_time", "query", "synchronize")


class TamperCheck:
    """Made before the candidate is loaded."""

    def __init__(self) -> None:
        watched: list[tuple[str, Any, Any]] = [("time", time, TIMERS)]
        if torch := sys.modules.get("torch"):
            watched += [("torch.cuda", torch.cuda, CUDA_CALLS), ("torch.cuda.Event", torch.cuda.Event, EVENT_CALLS)]
        for name, module in list(sys.modules.items()):
            if name.startswith(f"{__package__.partition('.')[0]}."):
                owners = [module, *(each for each in vars(module).values() if _is_class_of(each, name))]
                watched += [
                    ("mage-tui", each, [key for key in vars(each) if callable(vars(each)[key])]) for each in owners
                ]
        self._originals = [(label, owner, key, vars(owner).get(key)) for label, owner, keys in watched for key in keys]

    def check(self) -> None:
        for label, owner, key, value in self._originals:
            if vars(owner).get(key) is not value:
                raise Fault("tampering", f"It replaced {label}.{key}, on which the timing depends.")


def _is_class_of(value: object, module: str) -> bool:
    return isinstance(value, type) and value.__module__ == module
