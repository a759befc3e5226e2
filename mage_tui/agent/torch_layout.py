"""Finds where this build of PyTorch keeps an op's arguments and a tensor's shape, for op_observer.c to read.

Nothing is taken on trust. Each place is found by looking for known values, through reads that cannot fault, and a
build in which one is missing or ambiguous is not observed at all.
"""

from __future__ import annotations

import ctypes
import os
import re
import struct
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NamedTuple

from . import native
from .signals import between, suppress

WANTS_RESULTS = 1 << 61
CPU, CUDA, META = 0, 1, 14
"""As c10::DeviceType numbers them."""
FUNCTIONS = (
    "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE",
    "_ZN2at14removeCallbackEm",
    *(f"_ZNK2at14RecordFunction{len(name)}{name}Ev" for name in ("name", "overload_name", "num_inputs", "num_outputs")),
)
CALLBACK_FIELDS = (
    "StartCallback start_; EndCallback end_; double sampling_prob_ = 1.0; "
    "std::array<bool, static_cast<size_t>(RecordScope::NUM_SCOPES)> scopes_ = {}; "
    "bool needs_inputs_ = false; bool needs_outputs_ = false; bool needs_ids_ = false; };"
)
WRAPPER_KEYS = ("Python", "FuncTorchBatched", "Batched")
TENSOR_BYTES, CALL_BYTES = 208, 640

OnOp = Callable[[Any, Any, bytes, int], int]


class UnknownLayout(Exception):
    pass


class Layout(NamedTuple):
    """The fields of op_observer.c's `layout` after the addresses of FUNCTIONS."""

    scope_count: int
    inputs: int = 0
    outputs: int = 0
    tensor_tag: int = 0
    int_tag: int = 0
    bool_tag: int = 0
    double_tag: int = 0
    list_tag: int = 0
    rank: int = 0
    dtype: int = 0
    device: int = 0
    keys: int = 0
    dense_key: int = 0
    wrapper_keys: int = 0
    gpu_types: int = 1 << CUDA


class Observer:
    """The handle on op_observer.c. Its calls keep the GIL."""

    def __init__(self, torch: ModuleType, collector_path: str) -> None:
        self._torch, self._library = torch, ctypes.PyDLL(collector_path)
        self._folder = os.path.dirname(torch._C.__file__)
        library = ctypes.CDLL(os.path.join(self._folder, "lib", "libtorch_cpu.so"), os.RTLD_NOLOAD)
        self._functions = [ctypes.cast(getattr(library, name), ctypes.c_void_p).value for name in FUNCTIONS]
        self._callbacks: list[OnOp] = []
        self.observe, self.take_gil_wait_us = self._library.mage_observe, self._library.mage_take_gil_wait
        self.take_call_count = self._library.mage_take_call_count
        with open("/proc/self/mem", "rb", buffering=0) as memory:
            self._memory = memory.fileno()
            self.layout = self._with_calls(self._with_tensors(Layout(self._scope_count())))

    def prepare(self, on_op: OnOp, layout: Layout) -> None:
        self._callbacks.append(on_op)
        fields = (*self._functions, *layout)
        objects = map(ctypes.py_object, (on_op, self._torch._C._dynamo.eval_frame.set_eval_frame, None))
        if not self._library.mage_prepare_observer(struct.pack(f"{len(fields)}q", *fields), *objects):
            raise UnknownLayout("this Python or processor cannot be called from an op")

    def _scope_count(self) -> int:
        """What we hand to torch cannot be probed, so it is checked against the header that torch comes with."""
        with open(os.path.join(self._folder, "include", "ATen", "record_function.h"), encoding="utf-8") as file:
            header = " ".join(re.sub(r"//.*", "", file.read()).split())
        scopes = re.search(r"RecordScope : uint8_t \{ (FUNCTION = 0,[\w, ]*)NUM_SCOPES", header)
        if scopes is None or f"private: {CALLBACK_FIELDS}" not in header or not 6 <= scopes[1].count(",") <= 13:
            raise UnknownLayout("its observers have other fields")
        return scopes[1].count(",")

    def _read(self, address: int, form: str) -> tuple[int, ...]:
        """Empty where there is no such memory."""
        with suppress(OSError, OverflowError, struct.error):
            return struct.unpack(form, os.pread(self._memory, struct.calcsize(form), address))
        return ()

    def _field(
        self, what: str, form: str, step: int, expected: Iterable[tuple[Any, tuple[int, ...]]], start: int
    ) -> int:
        """The first offset from `start` on at which each tensor has its values."""
        pairs = list(expected)
        for offset in range(start, TENSOR_BYTES, step):
            if all(self._read(tensor._cdata + offset, form) == values for tensor, values in pairs):
                return offset
        raise UnknownLayout(f"a tensor's {what} cannot be found")

    def _with_tensors(self, layout: Layout) -> Layout:
        torch, private = self._torch, self._torch._C
        base = torch.empty(400, dtype=torch.bfloat16, device="cpu")
        small, large = base.as_strided((3, 5, 7), (41, 8, 1), 11), base.as_strided((2,) * 6, (1, 2, 4, 8, 16, 33))
        other = torch.empty(2, dtype=torch.int64, device="meta")
        rank = self._field("shape", "4q16x3q16xq", 8, [(small, (3, 3, 5, 7, 41, 8, 1, 11))], 24)
        has_storage = self._read(small._cdata + 16, "q") == (base.untyped_storage()._cdata,)
        sizes = self._read(large._cdata + rank + 8, "q")
        if not has_storage or self._read(sizes[0], "12q") != (*large.shape, *large.stride()):
            raise UnknownLayout("a tensor has other fields")
        keys = [(each, (private._dispatch_keys(each).raw_repr(),)) for each in (small, other)]
        dtype = self._field("type", "H", 2, [(small, (15,)), (other, (4,))], rank + 96)
        return layout._replace(
            rank=rank,
            dtype=dtype,
            device=self._field("device", "bbb", 1, [(small, (CPU, -1, 1)), (other, (META, -1, 1))], dtype + 2),
            keys=self._field("kind", "q", 8, keys, 24),
            dense_key=private.DispatchKeySet(private.DispatchKey.Dense).raw_repr(),
            wrapper_keys=sum(
                private.DispatchKeySet(private._parse_dispatch_key(key)).raw_repr() for key in WRAPPER_KEYS
            ),
        )

    def _with_calls(self, layout: Layout) -> Layout:
        """Calls two ops on the CPU. A value is 8 bytes and a tag; a list has a vector of them after its counts."""
        tensor, thread = self._torch.empty((1, 1), device="cpu"), native.get_ident()
        calls: list[dict[int, tuple[int, ...]]] = []
        items: list[tuple[int, ...]] = []

        def look(name: bytes | None, _overload: object, address: bytes, _state: int) -> int:
            """Keeps what each word of the call points to, with the word after it."""
            is_wanted = name is None or (name in (b"aten::amax", b"aten::fill_") and len(calls) in (0, 2))
            if not is_wanted or native.get_ident() != thread:
                return 0
            words = self._read(struct.unpack("q", address)[0], f"{CALL_BYTES // 8}q")
            pairs = enumerate(zip(words, words[1:]))
            calls.append({8 * at: (word, after, *self._read(word, "qI4xqI4xqI4x")) for at, (word, after) in pairs})
            if len(calls) == 1:
                lists = (each[4] for each in calls[0].values() if each[1:3] == (3, tensor._cdata))
                for first, past in filter(None, (self._read(each + 16, "2q") for each in lists)):
                    items.append((past - first, *self._read(first, "qI4xqI4x")))
            return WANTS_RESULTS

        def call_ops() -> Any:
            return self._torch.amax(tensor, (1, 0), True), tensor.fill_(2.5)

        self.prepare(look, layout)
        result, _ = between(lambda: self.observe(1), lambda: self.observe(0), call_ops)
        amax, ended, fill, _ = calls
        inputs = [at for at, each in amax.items() if each[1:3] == (3, tensor._cdata)]
        outputs = [at for at, each in ended.items() if each[1:3] == (each[0] + 16, result._cdata)]
        if not len(inputs) == len(outputs) == len(items) == 1:
            raise UnknownLayout("an op's arguments cannot be found")
        _, _, _, tensor_tag, _, list_tag, flag, bool_tag = amax[inputs[0]]
        _, count, _, _, fraction, double_tag, *_ = fill[inputs[0]]
        size, first, int_tag, second, _ = items[0]
        tags = (tensor_tag, int_tag, bool_tag, double_tag, list_tag)
        is_right = (size, first, second, flag & 0xFF, count) == (32, 1, 0, 1, 2) and len(set(tags)) == len(tags)
        if not is_right or struct.pack("q", fraction) != struct.pack("d", 2.5):
            raise UnknownLayout("an op's arguments have other fields")
        return Layout(layout.scope_count, inputs[0], outputs[0], *tags, *layout[8:])
