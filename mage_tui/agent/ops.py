"""Names the PyTorch op behind each launch, while a survey is on. `Ops.on_op` runs inside each op, so it is hot."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from . import native, wire
from .ops_places import Place, Places
from .signals import pass_on, suppress
from .stacks import USER, owner_of
from .torch_layout import WANTS_RESULTS

if TYPE_CHECKING:
    from .process_state import Agent, Recording

MOST_IDS = 200_000
MOST_IDS_PER_OP = 20_000
IS_OWNER, MAY_RUN_PYTHON, PLACE_SHIFT, PLACE_MASK = 1 << 62, 1 << 60, 32, (1 << 24) - 1
"""With WANTS_RESULTS and an id in the low half, the state that op_observer.c keeps for an op and its inner ones."""
UNMARKED = 0xFFFFFFFF
"""In place of an id. With 0, what the op launches would belong to the op around it."""

WORKS, VIEWS, CALLS_OTHERS, FOREIGN, NOTHING = range(5)
"""An op of ATen's that launches; one that only makes a view; one that is made of others; any other; and one to skip."""
LAUNCH_NOTHING = re.compile(
    r"(prim|profiler)::.*|aten::((new_)?empty(_like|_strided|_permuted)?|_unsafe_view|unsafe_split.*|set_|sym_.*|resize_"
    r"|record_stream|is_(pinned|same_size|contiguous|set_to|coalesced)|_fused_sdp_choice|_has_.*|size|stride|dim)"
)
OWN_KERNELS = ("CPU", "CUDA", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
PRECISION_SETTINGS = ((re.compile(r"conv(?!ert)"), "conv"), (re.compile(r"mm(_|$)|addmm"), "matmul"))
COUNTED_BY_FRACTIONS = ("aten::arange", "aten::range")
"""Their work depends on a fraction, of which the observer tells only whether it is 0."""


class _Schema:
    __slots__ = ("fields", "id", "id_count", "is_repeatable", "kind", "precision_setting", "returns")

    def __init__(self, name: str, kind: int = FOREIGN) -> None:
        self.kind, self.id, self.id_count, self.returns = kind, 0, 0, False
        self.is_repeatable = name not in COUNTED_BY_FRACTIONS
        self.precision_setting: str | None = None
        self.fields: dict[str, Any] = {"name": name.replace("::", ".", 1) if name.count("::") == 1 else name}


class _Thread(native._local):
    def __init__(self) -> None:
        self.unfinished: list[tuple[Any, ...] | None] = []


class Ops:
    def __init__(self, agent: Agent, torch: ModuleType, wants: Callable[[object], bool]) -> None:
        """`wants` is told of each op by its kind and place, and says whether to mark it."""
        self._agent, self._torch, self._wants = agent, torch, wants
        self.places = Places(torch)
        self._thread = _Thread()
        self._recording: Recording | None = None
        self._schemas: dict[object, _Schema] = {}
        self._place_numbers: dict[Place, int] = {}
        self._ids: dict[tuple[Any, ...], int] = {}

    def on_op(self, name: bytes | None, overload: bytes | None, words: bytes, outer: int) -> int:
        """Is called as an op begins, with the state of the op around it. Without a name, it is called as one ends."""
        try:
            if name is None:
                self._end(words, outer)
                return 0
            if (recording := self._connected()) is None:
                return 0
            schema = self._schemas.get((name, overload)) or self._learn(name, overload or b"")
            kind, frame = schema.kind, sys._getframe().f_back
            # Where no Python runs, as in most of a backward pass, the place is that of the op around it.
            place = 0 if frame is not None and outer & MAY_RUN_PYTHON else outer >> PLACE_SHIFT & PLACE_MASK
            if kind == NOTHING or (kind == VIEWS and (place or not self.places.is_grad_enabled())):
                return IS_OWNER
            # A view launches nothing, but its backward op may.
            place = place or self._place_number(recording, self.places.of_op(frame))
            if kind in (VIEWS, CALLS_OTHERS):
                return place << PLACE_SHIFT
            if kind == FOREIGN:
                words = words if schema.returns else b""
                return MAY_RUN_PYTHON | place << PLACE_SHIFT | self._begin(recording, schema, place, words)
            return IS_OWNER | place << PLACE_SHIFT | self._begin(recording, schema, place, words)
        except Exception as error:
            pass_on()
            self._agent.note(f"Some kernels lack ops, as those could not be read ({error!r}).")
            return 0

    def of_launch(self, kernel: str, frame: FrameType | None, source: tuple[str, int] | None) -> int:
        """Returns the id of an op that stands for a Triton launch, or 0. `source` is what it was generated from."""
        if (recording := self._connected()) is None:
            return 0
        schema = self._schemas.get(kernel) or self._schemas.setdefault(kernel, _Schema(kernel))
        place = self.places.of_op(frame)
        if source is not None:
            place = place._replace(file=source[0], line=source[1])
            place = place._replace(user_file=source[0], user_line=source[1]) if owner_of(source[0]) == USER else place
        number = self._place_number(recording, place)
        return self._id_of(recording, schema, number, b"")[0] if self._wants((schema, number)) else 0

    def _connected(self) -> Recording | None:
        recording = self._agent.recording()
        if recording is not self._recording:
            self._schemas, self._place_numbers, self._ids, self._recording = {}, {}, {}, recording
        return recording

    def _place_number(self, recording: Recording, place: Place) -> int:
        number = self._place_numbers.get(place)
        if number is None:
            number = next(recording.place_numbers)
            recording.link.post_event("op place", {"id": number, **place._asdict()})
            self._place_numbers[place] = number
        return number

    def _begin(self, recording: Recording, schema: _Schema, place: int, words: bytes) -> int:
        if not self._wants((schema, place)):
            return UNMARKED
        op_id, key = self._id_of(recording, schema, place, words)
        graphs = self._agent.graphs if self._agent.captures else None
        if graphs is not None:
            graphs.mark_op(op_id)
        elif key is None:
            return op_id
        self._thread.unfinished.append(key and (op_id, key))
        return op_id | WANTS_RESULTS

    def _id_of(
        self, recording: Recording, schema: _Schema, place: int, words: bytes
    ) -> tuple[int, tuple[Any, ...] | None]:
        """With the call's key, if it is a new one that is still to be sent with its results."""
        flags = wire.ALLOWS_TF32 if schema.precision_setting and self._allows_tf32(schema.precision_setting) else 0
        key = (schema, place, flags, words)
        op_id = self._ids.get(key)
        if op_id is None and (len(self._ids) >= MOST_IDS or schema.id_count >= MOST_IDS_PER_OP):
            key = (schema, place, wire.TOO_MANY_SHAPES, b"")
            op_id = self._ids.get(key)
        if op_id is not None:
            return op_id, None
        op_id = next(recording.ids)
        schema.id_count += 1
        if schema.returns and schema.kind == WORKS and key[3]:
            return op_id, key
        self._send(recording, op_id, key, b"")
        return op_id, None

    def _end(self, results: bytes, outer_id: int) -> None:
        unfinished = self._thread.unfinished.pop()
        if self._agent.captures and self._agent.graphs is not None:
            self._agent.graphs.mark_op(outer_id)
        if unfinished is not None and self._recording is not None:
            op_id, key = unfinished
            # A later call may work, as after running out of memory, and is then described afresh.
            self._send(self._recording, op_id, key if results else (*key[:2], wire.HAS_RAISED, key[3]), results)

    def _send(self, recording: Recording, op_id: int, key: tuple[Any, ...], results: bytes) -> None:
        schema, place, flags, words = key
        if not schema.id:
            number = next(recording.place_numbers)
            recording.link.post_event("op schema", {"id": number, **schema.fields})
            schema.id = number
        recording.link.post(wire.OP, wire.OP_FIELDS.pack(op_id, schema.id, place, flags, len(words)) + words + results)
        if schema.is_repeatable or flags & wire.TOO_MANY_SHAPES:
            self._ids[key] = op_id

    def _allows_tf32(self, setting: str) -> bool:
        is_allowed = self._torch._C._get_fp32_precision_getter("cuda", setting) == "tf32"
        return is_allowed and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"

    def _learn(self, raw_name: bytes, raw_overload: bytes) -> _Schema:
        name, overload = raw_name.decode(errors="replace"), raw_overload.decode(errors="replace")
        schema = _Schema(
            name.rpartition("evaluate_function: ")[2], NOTHING if LAUNCH_NOTHING.fullmatch(name) else FOREIGN
        )
        # Autograd's nodes and the program's own autograd functions have no schema.
        if schema.kind != NOTHING and name.count("::") == 1:
            with suppress(AttributeError, RuntimeError):
                self._read_schema(schema, name, overload)
        if len(self._schemas) > MOST_IDS_PER_OP:
            schema.kind = NOTHING
            return schema
        return self._schemas.setdefault((raw_name, raw_overload), schema)

    def _read_schema(self, schema: _Schema, name: str, overload: str) -> None:
        torch, (namespace, _, short_name) = self._torch, name.partition("::")
        op = getattr(getattr(getattr(torch.ops, namespace), short_name), overload or "default")
        arguments = op._schema.arguments
        schema.fields = {
            "name": str(op),
            "arguments": [(each.name, str(each.real_type)) for each in arguments],
            "written": [each.name for each in arguments if each.alias_info and each.alias_info.is_write],
            "outs": [each.name for each in arguments if each.is_out],
            "tags": [tag.name for tag in op.tags],
        }
        schema.returns = bool(op._schema.returns)
        if namespace != "aten":
            return

        def has_kernel(key: str) -> bool:
            return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))

        if has_kernel("CompositeImplicitAutograd") and not any(map(has_kernel, OWN_KERNELS)):
            schema.kind = CALLS_OTHERS
        else:
            schema.kind = VIEWS if op.is_view or torch.Tag.inplace_view in op.tags else WORKS
        schema.precision_setting = next(
            (each for pattern, each in PRECISION_SETTINGS if pattern.search(short_name)), None
        )
