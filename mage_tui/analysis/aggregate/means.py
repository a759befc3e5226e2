"""A row's cost and roofline metrics, from those of its variants."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from mage_tui import text
from mage_tui.analysis.aggregate.counter_means import mean_counters
from mage_tui.analysis.roofline.placement import Placement
from mage_tui.records import Bound, Cost, CostSource, Counters

MOST_TRUSTED_FIRST: tuple[CostSource, ...] = (
    "counters",
    "exact",
    "declared",
    "formula",
    "sampled",
    "extended",
    "upper_bound",
    "estimate",
)
LEAST_TIME_SHARE = 0.95
LEAST_CALL_SHARE = 0.9
"""A metric over fewer of a row's calls, or less of its time, would not belong with the rest of the row."""


class Sums(Protocol):
    """A variant's Totals, or a Portion of them."""

    @property
    def calls(self) -> float: ...
    @property
    def total_ns(self) -> int: ...
    @property
    def autotune_calls(self) -> int: ...


T = TypeVar("T")
Parts = Sequence[tuple[T, Sums]]
"""Something of each of a row's variants, most GPU time first."""


class RoofMetrics(NamedTuple):
    """A row's roofline metrics, named as in Row."""

    bytes_per_s: float | None
    flops_per_s: float | None
    best_ns: float | None
    roof: str | None
    bound: Bound | None
    roof_share: float | None
    win_back_ns: int | None
    roof_note: str | None


def mean_cost(parts: Parts[Cost]) -> Cost:
    if all(cost == parts[0][0] for cost, _ in parts[1:]):
        return parts[0][0]
    known = [part for part in parts if part[0].source is not None]
    if not _stands_for(known, parts):
        reason = next(cost.note for cost, _ in parts if cost.source is None) or ""
        share = f"{_calls(parts) - _calls(known):,} of its {_calls(parts):,} calls"
        return Cost(note=f"Unknown for {share}; group by variant to see the rest. {reason}".strip())
    # A few estimates, as of shapes that are still to be analysed, should not spoil the rest.
    if _stands_for(firm := [part for part in known if part[0].source != "estimate"], parts):
        known = firm
    costs, calls = [cost for cost, _ in known], _calls(known)
    weights = [totals.calls or totals.autotune_calls for _, totals in known]

    def mean(values: list[float | None]) -> float | None:
        weighted = [value * weight for value, weight in zip(values, weights, strict=True) if value is not None]
        return sum(weighted) / calls if calls and len(weighted) == len(values) else None

    flops = mean([cost.flops for cost in costs])
    by_type: defaultdict[str, float] = defaultdict(float)
    if flops is not None and all(cost.flops_by_type or not cost.flops for cost in costs):
        for cost, weight in zip(costs, weights, strict=True):
            for label, amount in cost.flops_by_type:
                by_type[label] += amount * weight / calls
    weakest = max(costs, key=lambda cost: MOST_TRUSTED_FIRST.index(cost.source or "estimate"))
    scope = f"Over {calls:,} of its {_calls(parts):,} calls." if len(known) < len(parts) else None
    return Cost(
        flops=flops,
        bytes=mean([cost.bytes for cost in costs]),
        source=weakest.source,
        note=_sentences([scope, weakest.note]),
        flops_by_type=tuple(by_type.items()),
        matmul_flops=mean([cost.matmul_flops for cost in costs]),
        requested_bytes=mean([cost.requested_bytes for cost in costs]),
        strided=costs[0].strided,
        is_shared=_time_ns([part for part in known if part[0].is_shared]) > (1 - LEAST_TIME_SHARE) * _time_ns(known),
    )


def row_counters(parts: Parts[Counters | None]) -> Counters | None:
    if not _stands_for([part for part in parts if part[0]], parts):
        return None
    return mean_counters([(each, _calls([(each, totals)])) for each, totals in parts if each])


def roof_metrics(parts: Parts[Placement], *, is_one_kernel: bool = True) -> RoofMetrics:
    """Among several kernels, many short ones without a cost do not hide the rates of those that take the time."""
    calls_needed = LEAST_CALL_SHARE if is_one_kernel else 0.0
    if len(parts) == 1:
        return _of_one(*parts[0])
    placed = [part for part in parts if part[0].best_ns is not None]
    timed = [part for part in placed if part[0].is_timed]
    best_ns = roof = bound = share = None
    if _stands_for(placed, parts, calls_needed):
        best_ns = _roof_ns(placed) / (_calls(placed if is_one_kernel else parts) or 1)
        roof = _of_most_time([(each.roof, totals) for each, totals in placed])
        bound = _of_most_time([(each.bound, totals) for each, totals in placed])
    if _stands_for(timed, parts, calls_needed):
        share = _roof_ns(timed) / _time_ns(timed)

    # What is said of a variant is said of the row only if it holds for a fair part of its time.
    said: defaultdict[str, int] = defaultdict(int)
    for each, totals in parts:
        for note in each.notes:
            said[note] += totals.total_ns
    whole_ns = _time_ns(parts)
    notes = [
        note
        if time_ns >= whole_ns * LEAST_TIME_SHARE
        else f"For {text.percent(time_ns / whole_ns, 0)} of its time: {note}"
        for note, time_ns in sorted(said.items(), key=lambda item: -item[1])[:3]
        if time_ns >= whole_ns * (1 - LEAST_TIME_SHARE)
    ]
    if timed and len(timed) < len(parts):
        subject = "The potential saving is" if share is None else "These metrics are"
        scope = (
            f"{_calls(timed):,} of its {_calls(parts):,} calls ({text.percent(_time_ns(timed) / whole_ns)} of its time)"
        )
        notes.insert(0, f"{subject} over {scope}.")
    elif best_ns is None and not notes:
        notes = ["Too few of its calls have a known peak; group by variant to see those."]
    return RoofMetrics(
        bytes_per_s=_rate([(each.bytes, totals) for each, totals in parts], calls_needed),
        flops_per_s=_rate([(each.flops, totals) for each, totals in parts], calls_needed),
        best_ns=best_ns,
        roof=roof,
        bound=bound,
        roof_share=share,
        win_back_ns=sum(_saving_ns(*part) for part in timed) if timed else None,
        roof_note=_sentences(notes),
    )


def _of_one(placement: Placement, totals: Sums) -> RoofMetrics:
    """Most rows have one variant, and a table of thousands is built several times a second."""
    moved, flops, best_ns, roof, bound, is_timed, notes, _ = placement
    calls_per_ns = totals.calls / (totals.total_ns or 1)
    return RoofMetrics(
        None if moved is None else moved * calls_per_ns * 1e9,
        None if flops is None else flops * calls_per_ns * 1e9,
        best_ns,
        roof,
        bound,
        best_ns * calls_per_ns if is_timed and best_ns is not None else None,
        _saving_ns(placement, totals) if is_timed else None,
        " ".join(notes) or None,
    )


def _calls(parts: Parts[T]) -> int:
    """A row that ran only in tuning goes by those calls."""
    return round(sum(totals.calls or totals.autotune_calls for _, totals in parts))


def _time_ns(parts: Parts[T]) -> int:
    return sum(totals.total_ns for _, totals in parts)


def _roof_ns(parts: Parts[Placement]) -> float:
    return sum((each.best_ns or 0) * (totals.calls or totals.autotune_calls) for each, totals in parts)


def _saving_ns(placement: Placement, totals: Sums) -> int:
    return max(0, round(totals.total_ns - (placement.attainable_ns or 0) * totals.calls))


def _stands_for(some: Parts[T], every: Parts[T], calls_needed: float = LEAST_CALL_SHARE) -> bool:
    if len(some) in (0, len(every)):
        return bool(some)
    return _time_ns(some) >= LEAST_TIME_SHARE * _time_ns(every) and _calls(some) >= calls_needed * _calls(every)


def _rate(parts: Parts[float | None], calls_needed: float) -> float | None:
    known = [part for part in parts if part[0] is not None]
    if not _stands_for(known, parts, calls_needed):
        return None
    return sum((amount or 0) * totals.calls for amount, totals in known) / _time_ns(known) * 1e9


def _of_most_time(parts: Parts[T]) -> T:
    times: defaultdict[T, int] = defaultdict(int)
    for value, totals in parts:
        times[value] += totals.total_ns
    return max(times, key=times.__getitem__)


def _sentences(notes: Iterable[str | None]) -> str | None:
    return " ".join(filter(None, notes)) or None
