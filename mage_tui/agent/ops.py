"""For --ops: a dispatch mode that names the PyTorch op behind each launch. `Watcher.handle` is the hot path."""

from __future__ import annotations

import re
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import ops_calls
from .ops_calls import Signature
from .ops_dispatch import Dispatcher
from .ops_places import NOWHERE, Place, Places
from .ops_threads import Threads
from .signals import pass_on, suppress

if TYPE_CHECKING:
    from .process_state import Agent, Recording

MOST_IDS = 20_000
MOST_IDS_PER_OP = 4_000
FIRST_CALL_FAILED = "its first call raised an error"
LAUNCH_NOTHING = re.compile(
    r"(prim|profiler)::.*|aten::((new_)?empty(_like|_strided|_permuted)?|_unsafe_view|unsafe_split.*|set_|sym_.*"
    r"|record_stream|is_(pinned|same_size|contiguous|set_to|coalesced)|_fused_sdp_choice|_has_.*|size|stride|dim)"
)

_threads: Threads | None = None


def watch_ops(agent: Agent, torch: ModuleType) -> None:
    global _threads
    if not hasattr(torch.utils._python_dispatch, "set_is_in_mode_without_ignore_compile_internals"):
        agent.note_always(f"--ops is off: under torch {torch.__version__} it would change what torch.compile does.")
        return

    _threads = Threads(torch, new_mode(agent, torch), agent.note)
    _threads.install()


def new_mode(agent: Agent, torch: ModuleType) -> Any:
    # torch wraps a handler that stands in the mode's own class, in a way that imports Dynamo.
    return type("OpsMode", (Watcher, torch.utils._python_dispatch.TorchDispatchMode), {})(agent, torch)


def watch_cpu() -> None:
    """For tests without a GPU, whose stand-in launches on CPU tensors."""
    ops_calls.GPU_TYPES.add("cpu")
    if _threads is not None:
        _threads.start()


class _Op:
    __slots__ = ("id_count", "op", "run", "signature", "split")

    def __init__(self, op: Any) -> None:
        self.op = op
        """Held, since it is looked up by its address."""
        self.run: Callable[..., Any] = op
        self.signature: Signature | None = None
        """None for an op that launches nothing."""
        self.split: Callable[..., Any] | None = None
        self.id_count = 0


class Watcher:
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __init__(self, agent: Agent, torch: ModuleType) -> None:
        super().__init__()
        self._agent = agent
        self._torch = torch
        self._places = Places(torch)
        self._dispatcher = Dispatcher(torch)
        self._is_overridden = torch._C._has_torch_function
        self._no_handler = torch.Tensor.__torch_dispatch__
        self._modes_below = torch._C._len_torch_dispatch_stack
        self._set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame
        self._ops: dict[int, _Op] = {}
        self._recording: Recording | None = None
        self._ids: dict[tuple[Any, ...], int] = {}

    def handle(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None) -> Any:
        kwargs = kwargs or {}
        if self._is_overridden(args) or (args and type(args[0]) is list and self._is_overridden(args[0])):
            # A call from C++, as in a backward pass, would not have reached the program's __torch_function__.
            with self._torch._C.DisableTorchFunction():
                return self.handle(func, types, args, kwargs)
        if self._modes_below():
            # Those are torch's own, for tracing.
            return func(*args, **kwargs)
        op = self._ops.get(id(func)) or self._unseen(self._learn, func)
        if types and any(each.__torch_dispatch__ is not self._no_handler for each in types):
            # The subclass goes first, and its ops on plain tensors come back here.
            self._dispatcher.has_met_subclass = True
            return NotImplemented
        signature = op.signature
        if signature is None:
            self._places.note_view()
            return op.run(*args, **kwargs)
        if not signature.is_on_gpu(args, kwargs):
            return op.run(*args, **kwargs)
        if op.split is not None and self._are_dense(args):
            return op.split(*args, **kwargs)
        agent = self._agent
        recording = agent.recording()
        if recording is None:
            return op.run(*args, **kwargs)
        if recording is not self._recording:
            self._begin(recording)
        try:
            key = (op, *self._places.of_op(), signature.key(args, kwargs))
            op_id = self._ids.get(key)
        except Exception:
            pass_on()
            key, op_id = (op, NOWHERE, None, "its tensors have no single shape and strides"), None
        if op_id is None:
            return self._first_call(recording, key, args, kwargs)
        try:
            agent.begin_op(op_id)
            result = op.run(*args, **kwargs)
            agent.end_op()
            return result
        except BaseException:
            agent.end_op()
            raise

    __torch_dispatch__ = handle

    def _unseen(self, function: Callable[..., Any], *args: Any) -> Any:
        """After a graph break, Dynamo looks at each frame that is called."""
        callbacks: list[Any] = []
        try:
            # Through `map`, so that no signal handler runs before Dynamo's callback is in hand.
            callbacks.extend(map(self._set_eval_frame, (None,)))
            return function(*args)
        finally:
            if callbacks:
                self._set_eval_frame(callbacks[0])

    def _learn(self, func: Any) -> _Op:
        op = _Op(func)
        # A higher-order op has no schema. It runs as it is, and so does an op that cannot be read.
        with suppress(Exception):
            schema = func._schema
            call = func._op if type(func) is self._torch._ops.OpOverload else func
            is_view = func.is_view or self._torch.Tag.inplace_view in func.tags
            if self._dispatcher.is_composite(func):
                op.split = self._dispatcher.splitter(func, self)
            elif is_view or LAUNCH_NOTHING.fullmatch(schema.name):
                op.run = call
                return self._ops.setdefault(id(func), op)
            op.run = self._dispatcher.runner(func, call)
            op.signature = Signature(self._torch, func)
        return self._ops.setdefault(id(func), op)

    def _are_dense(self, args: tuple[Any, ...]) -> bool:
        """The other kinds have kernels of their own for some composite ops."""
        torch = self._torch
        for value in args:
            if type(value) is list and value:
                value = value[0]
            if isinstance(value, torch.Tensor) and (
                value.is_nested or value.is_quantized or value.layout is not torch.strided
            ):
                return False
        return True

    def _begin(self, recording: Recording) -> None:
        self._ids = {}
        for op in list(self._ops.values()):
            op.id_count = 0
        self._recording = recording

    def _first_call(
        self, recording: Recording, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        op = key[0]
        if len(self._ids) >= MOST_IDS or op.id_count >= MOST_IDS_PER_OP:
            key = (op, NOWHERE, None, "it was called with too many different shapes")
        op_id, message = self._ids.get(key), None
        if op_id is None:
            op_id = next(recording.ids)
            message = self._unseen(self._describe, op_id, *key, args, kwargs)
            op.id_count += 1
        returned = None
        try:
            self._unseen(self._agent.begin_op, op_id)
            returned = [op.run(*args, **kwargs)]
            return returned[0]
        finally:
            try:
                self._unseen(self._end_first_call, recording, key, message, returned)
            except BaseException:
                self._unseen(self._end_first_call, recording, key, message, returned)
                raise

    def _describe(
        self, op_id: int, op: _Op, place: Place, backward: str | None, work: Any, *call: Any
    ) -> dict[str, Any]:
        assert op.signature is not None
        reason = work if isinstance(work, str) else "its arguments could not be read"
        described = {"name": op.signature.name, "arguments": {}, "facts": {"unknown": reason}}
        if not isinstance(work, str):
            with suppress(Exception):
                described = op.signature.describe(*call)
        file, line, module = place
        return {"id": op_id, "call": described, "backward": backward, "module": module, "file": file, "line": line}

    def _end_first_call(
        self, recording: Recording, key: tuple[Any, ...], message: dict[str, Any] | None, returned: list[Any] | None
    ) -> None:
        """Sends the op's description. The recorder waits for it, and takes it twice as it does once."""
        self._agent.end_op()
        if message is None:
            return
        facts = message["call"]["facts"]
        if returned is None:
            # A later call may work, as after running out of memory, and is then described afresh.
            is_final = facts.setdefault("unknown", FIRST_CALL_FAILED) != FIRST_CALL_FAILED
        else:
            is_final = True
            try:
                if "unknown" not in facts:
                    results = returned[0] if isinstance(returned[0], tuple) else returned
                    message["call"]["results"] = key[0].signature.value(results, {})
            except Exception:
                pass_on()
                facts["unknown"] = "its results could not be read"
        with suppress(Exception):
            recording.link.post_event("op", message)
        if is_final:
            self._ids[key] = message["id"]
