"""Splits the time of launches among their ops, and says where in the program the most of it comes from."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from mage_tui import text
from mage_tui.analysis.aggregate.op_groups import folded
from mage_tui.analysis.launches.arrays import Array
from mage_tui.analysis.trace.host_samples import user_line
from mage_tui.analysis.trace.window import Columns, Trace
from mage_tui.records import Kernel, Op, OpShare

Key = TypeVar("Key", bound=Hashable)


@dataclass(slots=True)
class OpTime:
    """What one op did through one kernel, or one family of kernels. Outside surveys it is an estimate."""

    op: Op
    kernel_id: int
    kernel: Kernel
    time_ns: float = 0.0
    calls: float = 0.0
    wait_ns: float = 0.0
    """The idle time before its launches."""
    costed_ns: float = 0.0
    """The part of `time_ns` that `bytes` and `flops` cover."""
    bytes: float = 0.0
    flops: float = 0.0


class Place(NamedTuple):
    line: str | None = None
    """The user's own."""
    words: str = ""
    """Such as "model.layers.*.mlp (modeling.py:12), called from train.py:41". Empty where nothing is known."""

    def sentence(self, start: str) -> str:
        """Returns a sentence to append, with a space before it, or nothing."""
        return f" {start} {self.words}." if self.words else ""


def op_times(trace: Trace, launches: Columns, waits_ns: Array | None = None) -> list[OpTime]:
    """Sums up the launches by op and kernel. Those of no known op are left out."""
    calls, times = np.bincount(launches.variant), np.bincount(launches.variant, launches.duration)
    waits = np.zeros(len(calls)) if waits_ns is None else np.bincount(launches.variant, waits_ns)
    # Thousands of variants may have the very same shares, so they are added up before they are split.
    groups: dict[tuple[int, int], tuple[tuple[OpShare, ...], OpTime]] = {}
    ran = np.argsort(-times, kind="stable")
    ran = ran[calls[ran] > 0]
    for variant_id, count, time_ns, wait_ns in zip(
        *(a.tolist() for a in (ran, calls[ran], times[ran], waits[ran])), strict=True
    ):
        kernel_id, kernel, variant = trace.variants[variant_id]
        if not (shares := variant.op_shares):
            continue
        key = (kernel_id, id(variant.op)) if variant.op else (0, id(shares))
        _, whole = groups.get(key) or groups.setdefault(key, (shares, OpTime(shares[0].op, kernel_id, kernel)))
        whole.time_ns += time_ns
        whole.calls += count
        whole.wait_ns += wait_ns
        if variant.cost.bytes is not None:
            whole.costed_ns += time_ns
            whole.bytes += count * variant.cost.bytes
            whole.flops += count * (variant.cost.flops or 0)
    parts: dict[tuple[int, int], OpTime] = {}
    for shares, whole in groups.values():
        for share in shares:
            key = (whole.kernel_id, id(share.op))
            part = parts.get(key) or parts.setdefault(key, OpTime(share.op, whole.kernel_id, whole.kernel))
            part.time_ns += share.time * whole.time_ns
            part.calls += share.calls * whole.calls
            part.wait_ns += share.calls * whole.wait_ns
            part.costed_ns += share.time * whole.costed_ns
            part.bytes += share.bytes * whole.bytes
            part.flops += share.flops * whole.flops
    return list(parts.values())


def total_ns(parts: Iterable[OpTime]) -> float:
    return sum(part.time_ns for part in parts)


def totals(amounts: Iterable[tuple[Key, float]]) -> dict[Key, float]:
    """Adds up the amounts of each key, and puts the largest first."""
    sums: defaultdict[Key, float] = defaultdict(float)
    for key, amount in amounts:
        sums[key] += amount
    return dict(sorted(sums.items(), key=lambda item: -item[1]))


def plain_name(op: Op) -> str:
    """`mul` for `aten.mul_`."""
    return op.name.removeprefix("aten.").removesuffix("_")


def shapes_of(op: Op) -> list[tuple[int, ...]]:
    return [each.shape for each in op.arguments if each.shape is not None]


def is_backward(op: Op) -> bool:
    """A recomputed op may be called by an autograd node too."""
    return op.phase == "backward" if op.phase else op.backward is not None


def place_of(ops: Iterable[tuple[Op, float]]) -> Place:
    """Finds the line with most of these ops' time, and the layer and the library's line with most of that."""
    sites = totals(((user_line(op), op.file, op.line, op.layer or op.module), time_ns) for op, time_ns in ops)
    line = next(iter(totals((site[0], time_ns) for site, time_ns in sites.items() if site[0])), None)
    own = [(site, time_ns) for site, time_ns in sites.items() if site[0] == line]
    layers = totals((folded(site[3]), time_ns) for site, time_ns in own if site[3])
    layer = next(iter(layers), None)
    inner_lines = totals(
        (text.source_line(site[1], site[2]), time_ns)
        for site, time_ns in own
        if layer is None or folded(site[3] or "") == layer
    )
    inner = next(iter(inner_lines), None)
    inside = f"{layer} ({inner})" if layer and inner else layer or inner or ""
    return Place(line, inside if line == inner else f"{inside}, called from {line}" if inside else line or "")


def place_of_parts(parts: Iterable[OpTime]) -> Place:
    return place_of((part.op, part.time_ns) for part in parts)
