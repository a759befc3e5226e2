"""Decodes the ops that the agent observed. Most launch nothing, so each is decoded only when a launch has it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from mage_tui.agent import wire
from mage_tui.costs.call_records import OpCall
from mage_tui.costs.formulas.op import ONLY_IF_ZERO, op_of
from mage_tui.costs.recorded.results import SCALAR_TYPES
from mage_tui.recorder.frames import Small, WireError
from mage_tui.records import Op
from mage_tui.records.host import Phase

_CHANGING = re.compile(r"(philox_)?(seed|offset)|from|to|low|high|index|start|end|step|shifts|diagonal")
"""Integers that may differ on each call and leave the work as it is."""
_ENUMERATIONS = {
    "ScalarType": SCALAR_TYPES,
    "MemoryFormat": dict(enumerate(("contiguous_format", "preserve_format", "channels_last", "channels_last_3d"))),
    "Layout": {0: "strided"},
}
_REASONS = {
    wire.HAS_RAISED: "its first call raised an error",
    wire.TOO_MANY_SHAPES: "it was called with too many different shapes",
}


class SchemaMessage(msgspec.Struct, frozen=True):
    id: Small
    name: str
    arguments: tuple[tuple[str, str], ...] = ()
    """Their names and types."""
    written: tuple[str, ...] = ()
    outs: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()


class PlaceMessage(msgspec.Struct, frozen=True):
    id: Small
    file: str | None = None
    line: Small | None = None
    user_file: str | None = None
    user_line: Small | None = None
    layer: str | None = None
    module: str | None = None
    phase: Phase = "other"
    backward: str | None = None


class ObservedOps:
    """One process's ops, by the agent's id."""

    def __init__(self) -> None:
        self._schemas: dict[int, SchemaMessage] = {}
        self._places: dict[int, PlaceMessage] = {}
        self._ops: dict[int, Op | bytes] = {}
        self._placeless: dict[tuple[object, ...], tuple[Op, bool]] = {}

    def add_schema(self, schema: SchemaMessage) -> None:
        self._schemas[schema.id] = schema

    def add_place(self, place: PlaceMessage) -> None:
        self._places[place.id] = place

    def add(self, payload: bytes) -> None:
        op_id, schema, place, _, size = wire.OP_FIELDS.unpack_from(payload)
        is_whole = size % 8 == 0 and (len(payload) - wire.OP_FIELDS.size) % 8 == 0
        if schema not in self._schemas or place not in self._places or not is_whole:
            raise WireError("an op out of sequence")
        self._ops[op_id] = payload

    def __len__(self) -> int:
        return len(self._ops)

    def __contains__(self, op_id: int) -> bool:
        return op_id in self._ops

    def get(self, op_id: int) -> Op | None:
        known = self._ops.get(op_id)
        if isinstance(known, bytes):
            known = self._ops[op_id] = self._decode(known)
        return known

    def _decode(self, payload: bytes) -> Op:
        _, schema, number, flags, size = wire.OP_FIELDS.unpack_from(payload)
        words, place = payload[wire.OP_FIELDS.size :], self._places[number]
        if (key := (schema, flags, size, words)) not in self._placeless:
            call = _call_of(self._schemas[schema], flags, words[:size], words[size:])
            self._placeless[key] = op_of(call), _is_upload(call)
        op, is_upload = self._placeless[key]
        fields: dict[str, Any] = msgspec.structs.asdict(place)
        fields["backward"] = place.backward and place.backward.rpartition("::")[2]
        del fields["id"]
        if is_upload and place.layer is None and place.phase in ("forward", "other"):
            fields["phase"] = "input"
        return replace(op, **fields)


def _is_upload(call: OpCall) -> bool:
    return call.name.startswith("aten.copy_.") and (call.arguments.get("src") or {}).get("device") == "cpu"


def _call_of(schema: SchemaMessage, flags: int, arguments: bytes, results: bytes) -> OpCall:
    facts: dict[str, Any] = {"tags": schema.tags, "outs": schema.outs, "tf32": bool(flags & wire.ALLOWS_TF32)}
    if reason := next((text for flag, text in _REASONS.items() if flags & flag), None):
        facts["unknown"] = reason
    with suppress(StopIteration, RecursionError, ValueError):
        named = zip(schema.arguments, _values(arguments), strict=False)
        kept = {name: _argument(schema, name, kind, value) for (name, kind), value in named}
        return OpCall(schema.name, kept, tuple(_values(results)), schema.written, facts)
    return OpCall(schema.name, {}, facts={"unknown": "its arguments could not be read"})


def _argument(schema: SchemaMessage, name: str, kind: str, value: Any) -> Any:
    """None for a value that does not change the work."""
    if "Tensor" in kind:
        # A Python number is passed as such a tensor.
        is_number = isinstance(value, dict) and value["device"] == "cpu" and value.get("shape") == []
        return None if is_number and "copy" not in schema.name else value
    if not schema.name.startswith("aten.") or _CHANGING.fullmatch(name):
        return None
    if re.search(r"number|float|complex", kind):
        return bool(value) if name in ONLY_IF_ZERO else None
    names = next((names for each, names in _ENUMERATIONS.items() if each in kind), None)
    return names.get(value) if names and type(value) is int else value


def _values(data: bytes) -> list[Any]:
    words, values = iter(np.frombuffer(data, "<i8").tolist()), []
    for kind in words:
        values.append(_value(kind, words))
    return values


def _value(kind: int, words: Iterator[int]) -> Any:
    if kind == wire.WORD_NONE:
        return None
    if kind == wire.WORD_LIST:
        return [_value(next(words), words) for _ in range(next(words))]
    if kind != wire.WORD_TENSOR:
        return next(words) if kind == wire.WORD_INT else bool(next(words))
    dtype, is_on_gpu, is_dense, same, rank = islice(words, 5)
    found = {"dtype": SCALAR_TYPES.get(dtype, "?"), "device": "cuda" if is_on_gpu else "cpu"}
    if not is_dense:
        return found | {"layout": "sparse, nested or quantized"}
    return found | {"shape": list(islice(words, rank)), "strides": list(islice(words, rank)), "memory": [same]}
