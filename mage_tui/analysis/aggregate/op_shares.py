"""Shares the cost of an op among the library kernels that it launches, so that the op is costed once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from mage_tui.records import Cost

OCCASIONAL_SHARE = 0.25
NEARLY_ALL = 0.95
OCCASIONAL = Cost(note="Few calls of its op launch it, as when a library sets up or benchmarks algorithms.")


class CallsAndTime(NamedTuple):
    calls: int
    total_ns: int


def share_cost(cost: Cost, op_calls: int, kernels: Mapping[int, CallsAndTime]) -> dict[int, Cost]:
    """The cost of one launch of each variant. Shares go by time, so each shows the rates of the op as a whole."""
    if cost.source is None:
        return dict.fromkeys(kernels, cost)
    regular = {key: totals for key, totals in kernels.items() if totals.calls > OCCASIONAL_SHARE * op_calls}
    regular = regular or {key: totals for key, totals in kernels.items() if totals.calls}
    total_ns = sum(totals.total_ns for totals in regular.values())
    calls = min(op_calls, sum(totals.calls for totals in regular.values()))
    if not total_ns or not calls:
        return {}
    costs = dict.fromkeys(kernels, OCCASIONAL)
    for key, totals in regular.items():
        share = totals.total_ns / total_ns
        part = calls * share / totals.calls
        costs[key] = cost if part == 1 else _part_of(cost, part, is_shared=share < NEARLY_ALL)
    return costs


def _part_of(cost: Cost, part: float, *, is_shared: bool) -> Cost:
    note = f"Its op launches several kernels, which split its cost by their time. {cost.note or ''}".strip()
    return replace(scaled_cost(cost, part), note=note, is_shared=is_shared)


def scaled_cost(cost: Cost, part: float) -> Cost:
    def scaled(value: float | None) -> float | None:
        return None if value is None else value * part

    return replace(
        cost,
        flops=scaled(cost.flops),
        bytes=scaled(cost.bytes),
        flops_by_type=tuple((label, flops * part) for label, flops in cost.flops_by_type),
        matmul_flops=scaled(cost.matmul_flops),
        requested_bytes=scaled(cost.requested_bytes),
        strided=cost.strided and replace(cost.strided, requested_bytes=cost.strided.requested_bytes * part),
    )
