"""Splits a connection's bytes into frames, and gives their payloads types."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np

from mage_tui.agent import wire
from mage_tui.costs.call_records import Operand
from mage_tui.records import Argument, Cost, Dim3, Source

LONGEST_PAYLOAD = 64 << 20
LATEST_NS, LONGEST_NS = 1 << 61, 1 << 52
"""73 years on the clock, and 52 days of one launch: far enough from 64 bits that the session can add them up."""

KERNEL_RECORD, COPY_RECORD, MEMSET_RECORD, MARK_RECORD, OP_AT_REQUEST_RECORD = range(5)
RECORD = np.dtype(
    [
        ("start", "<i8"),
        ("end", "<i8"),
        ("graph_node", "<u8"),
        ("bytes", "<u8"),
        ("correlation", "<u4"),
        ("graph", "<u4"),
        ("stream", "<u4"),
        ("name", "<u4"),
        ("grid", "<u4", 3),
        ("block", "<u2", 3),
        ("registers", "<u2"),
        ("shared", "<u4"),
        ("device", "<u4"),
        ("kind", "<u4"),
    ]
)
"""The Record of collector.c. Work without times has a `start` of 0, and an `end` of 1 if it has ended all the same."""

Small = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]


class WireError(Exception):
    pass


def is_possible(start_ns: Any, duration_ns: Any) -> Any:
    """For two numbers, or two arrays of them."""
    return (start_ns > 0) & (start_ns < LATEST_NS) & (duration_ns >= 0) & (duration_ns < LONGEST_NS)


def checked_count(number: int) -> int:
    if not 0 <= number < 1 << 48:
        raise WireError("an impossible count")
    return number


class KernelMessage(msgspec.Struct, frozen=True):
    """A compiled Triton kernel."""

    id: Small
    name: str
    generated: bool = False
    source: Source | None = None
    constexprs: tuple[tuple[str, str], ...] = ()
    warps: Small | None = None
    stages: Small | None = None
    ctas: Small = 1
    warp_size: Small = 32
    registers: Small | None = None
    spills: Small | None = None
    shared_bytes: Small | None = None
    has_dot: bool | None = None
    ttir: str | None = None
    code_files: dict[str, str] = {}
    """Where its "ttgir" and "ptx" lie, since most of a tuner's kernels are not worth sending."""

    def __post_init__(self) -> None:
        if self.source is not None:
            checked_count(self.source.line)


class CallMessage(msgspec.Struct, frozen=True):
    """A grid and arguments that a kernel was launched with."""

    id: Small
    kernel: Small
    grid: tuple[Small, Small, Small] | None = None
    arguments: tuple[Argument, ...] | None = None
    flops: float | None = None
    bytes: float | None = None
    cost_error: str | None = None
    operands: tuple[Operand, ...] | None = None
    counted: Cost | None = None
    """Under the interpreter, which has no TTIR: the work that it was seen to do."""

    def __post_init__(self) -> None:
        if self.counted is not None and self.counted.strided is not None:
            checked_count(abs(self.counted.strided.stride_bytes))

    def launched_grid(self, kernel: KernelMessage) -> Dim3 | None:
        """As the GPU sees it: a Triton program takes `ctas` blocks."""
        return self.grid and (self.grid[0] * kernel.ctas, self.grid[1], self.grid[2])


class GraphMessage(msgspec.Struct, frozen=True):
    id: Small
    nodes: list[tuple[Small, tuple[Small, Small, Small], Small, Small, Small]]
    """For each node of a captured graph: its index, its grid (0s unless a kernel), call, op, and where the op began."""


class FrameSplitter:
    def __init__(self) -> None:
        self._unread = bytearray()

    def take_unread(self) -> bytes:
        unread, self._unread = bytes(self._unread), bytearray()
        return unread

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        self._unread += data
        while len(self._unread) >= wire.HEADER.size:
            size, kind = wire.HEADER.unpack_from(self._unread)
            if size > LONGEST_PAYLOAD:
                raise WireError(f"a frame of {size} bytes")
            end = wire.HEADER.size + size
            if len(self._unread) < end:
                return
            payload = bytes(self._unread[wire.HEADER.size : end])
            del self._unread[:end]
            yield kind, payload
