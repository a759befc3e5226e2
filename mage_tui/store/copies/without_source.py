"""Reads a session as if it were a copy without source, so that nothing made from it can name a file or a line."""

from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from mage_tui.records import Compilation, Event, Op, Variant
from mage_tui.records.memory import MemorySnapshot
from mage_tui.store.copies.privacy import HOLDER_PLACES, SOURCE_FIELDS, Keep, Redaction, placeless_key, source_files
from mage_tui.store.format.schema import EVENT_TABLES
from mage_tui.store.format.session_row import Header
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.read.state import Source, State

Record = TypeVar("Record", bound=Any)


def without_source(session: SessionReader) -> SessionReader:
    """Returns a reader of the session as it is now. It needs no closing, and lasts while `session` is open."""
    with session.reading() as state:
        return SessionReader(_Frozen(session.source, _redacted(state)))


class _Frozen:
    """A Source of one state."""

    live_folder = None

    def __init__(self, source: Source, state: State) -> None:
        self.path, self.bulk, self.damage, self._state = source.path, source.bulk, source.damage, state

    def header(self) -> Header:
        return self._state.header

    def state(self) -> State:
        return self._state

    def reload(self) -> None:
        pass

    def close(self) -> None:
        pass


def _redacted(state: State) -> State:
    header = state.header
    redaction = Redaction(Keep(source=False), header.info, header.host, source_files(state))
    ops: dict[int, Op] = {}

    def placeless(op: Op) -> Op:
        return ops.get(id(op)) or ops.setdefault(id(op), _without(op, SOURCE_FIELDS["ops"]))

    def plain(variant: Variant) -> Variant:
        likely_ops = tuple(replace(each, op=placeless(each.op)) for each in variant.likely_ops)
        constexprs = tuple((name, redaction.label(value)) for name, value in variant.constexprs)
        return replace(variant, op=variant.op and placeless(variant.op), likely_ops=likely_ops, constexprs=constexprs)

    sourceless = cache(lambda kernel: replace(kernel, source=None))
    return replace(
        state,
        header=replace(header, info=redaction.session(header.info)),
        notes=list(map(redaction.prose, state.notes)),
        variants={key: (own, sourceless(kernel), plain(each)) for key, (own, kernel, each) in state.variants.items()},
        events={kind: list(map(_event, events)) for kind, events in state.events.items()},
    )


def _event(event: Event) -> Event:
    if isinstance(event, Compilation):
        event = replace(event, key=placeless_key(event.key))
    if isinstance(event, MemorySnapshot):
        return replace(event, holders=tuple(_without(each, HOLDER_PLACES) for each in event.holders))
    return _without(event, SOURCE_FIELDS.get(EVENT_TABLES[type(event)], {}))


def _without(record: Record, blanks: dict[str, Any]) -> Record:
    return replace(record, **blanks) if blanks else record
