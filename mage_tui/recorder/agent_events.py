"""Each kind of event that the agent sends, with the type of its payload and its handler.

A new kind is a call of `agent.send_event(kind, **fields)` and a row in EVENTS. To be kept as it is, by `_store`, it
must be a `records.Event` with a table in store/format/schema.py.
Payloads come from the program, so their types should bound any number that is used.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from mage_tui.recorder.catalog import Catalog
from mage_tui.recorder.descriptions import Attribution, Descriptions
from mage_tui.recorder.frames import CallMessage, GraphMessage, KernelMessage, Small, WireError, checked_count
from mage_tui.recorder.op_calls import PlaceMessage, SchemaMessage
from mage_tui.records import Compilation, Tuning
from mage_tui.records.host import HostPlace, HostSamples, Survey
from mage_tui.records.memory import MemorySample, MemorySnapshot


class Sender(NamedTuple):
    """The process that an event came from."""

    pid: int
    catalog: Catalog
    descriptions: Descriptions
    attribution: Attribution


class RankMessage(msgspec.Struct):
    rank: Small


def _store(sender: Sender, record: Any) -> None:
    """Takes an Event whose `start_ns` is on the monotonic clock."""
    sender.catalog.add_event(replace(record, pid=sender.pid))


def _store_counts(sender: Sender, record: Any) -> None:
    """Takes an Event whose whole numbers, other than its moment, are sizes, counts or lines."""
    _check_counts(msgspec.to_builtins(replace(record, start_ns=0)))
    _store(sender, record)


def _check_counts(value: object) -> None:
    if isinstance(value, int):
        checked_count(value)
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            _check_counts(each)


EVENTS: dict[str, tuple[type, Callable[[Sender, Any], None]]] = {
    "kernel": (KernelMessage, lambda sender, kernel: sender.descriptions.add_kernel(kernel)),
    "call": (CallMessage, lambda sender, call: sender.descriptions.add_call(call)),
    "op schema": (SchemaMessage, lambda sender, schema: sender.attribution.ops.add_schema(schema)),
    "op place": (PlaceMessage, lambda sender, place: sender.attribution.ops.add_place(place)),
    "graph": (GraphMessage, lambda sender, graph: sender.attribution.add_graph(graph)),
    "rank": (RankMessage, lambda sender, message: sender.catalog.add_rank(sender.pid, message.rank)),
    "tuning": (Tuning, _store),
    "compilation": (Compilation, _store),
    "survey": (Survey, _store),
    "host place": (HostPlace, _store_counts),
    "host samples": (HostSamples, _store_counts),
    "memory sample": (MemorySample, _store_counts),
    "memory snapshot": (MemorySnapshot, _store_counts),
}


def handle_event(sender: Sender, payload: bytes) -> None:
    kind, _, fields = payload.partition(b"\n")
    if (known := EVENTS.get(kind.decode())) is None:
        raise WireError("an unknown kind of event")
    payload_type, handler = known
    handler(sender, msgspec.json.decode(fields, type=payload_type))
