"""Splits each variant's totals among its ops, and adds such portions up."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from mage_tui import text
from mage_tui.analysis.aggregate.means import LEAST_TIME_SHARE, MOST_TRUSTED_FIRST, mean_cost
from mage_tui.analysis.aggregate.totals import TotalsByVariant
from mage_tui.records import Cost, CostSource, Kernel, Op, Variant, Variants

NEGLIGIBLE_SHARE = 0.01
"""Of a sum's time. A less trusted cost for less than this does not make the whole an estimate."""
_ROUNDING = 1e-3
"""Shares that miss 1 by more than this leave the rest without an op."""
_AMOUNTS = ("flops", "bytes", "matmul_flops")


class Share(NamedTuple):
    """An OpShare that may have no op."""

    op: Op | None
    time: float
    calls: float
    flops: float
    bytes: float


class Portion(NamedTuple):
    """What one op launched of one variant. The times of a variant's portions add up to its own exactly."""

    op: Op | None
    total_ns: int
    calls: float
    autotune_calls: int
    autotune_ns: int
    flop_calls: float
    byte_calls: float
    """How many of the variant's mean calls have its FLOPs, and its bytes."""
    variant_ids: tuple[int, ...]
    """Like variants that were not surveyed count as one. `variant` is then the first, with their mean cost."""
    kernel_id: int
    kernel: Kernel
    variant: Variant

    @property
    def is_extended(self) -> bool:
        return self.op is not None and self.variant.op is None


def portions_of(variants: Variants, totals: TotalsByVariant) -> Iterator[Portion]:
    """Yields the portions of all variants that ran. A variant's tuning trials go with its first."""
    alike: defaultdict[Hashable, list[Portion]] = defaultdict(list)
    for variant_id, calls, total_ns, trials, trials_ns in zip(totals.ids.tolist(), *totals.sums.tolist(), strict=True):
        kernel_id, _, variant = variants[variant_id]
        whole = Portion(
            variant.op, total_ns, calls, trials, trials_ns, calls, calls, (variant_id,), *variants[variant_id]
        )
        if variant.op or not variant.likely_ops:
            yield whole
        else:
            # Where shapes vary, thousands of variants have the same hundreds of likely ops.
            cost = variant.cost
            alike[kernel_id, id(variant.likely_ops), cost.source, cost.flops is None, cost.bytes is None].append(whole)
    for wholes in alike.values():
        yield from _split(_pooled(wholes))


def _pooled(wholes: list[Portion]) -> Portion:
    if len(wholes) == 1:
        return wholes[0]
    wholes.sort(key=lambda each: -each.total_ns)
    top, sums = wholes[0], [sum(column) for column in zip(*(each[1:7] for each in wholes), strict=True)]
    variant = replace(top.variant, cost=mean_cost([(each.variant.cost, each) for each in wholes]))
    ids = tuple(each.variant_ids[0] for each in wholes)
    return Portion._make((None, *sums, ids, top.kernel_id, top.kernel, variant))


def _split(whole: Portion) -> Iterator[Portion]:
    _, total_ns, calls, trials, trials_ns = whole[:5]
    shares, reached, given_ns = shares_of(whole.variant)[: None if calls else 1], 0.0, 0
    all_time = sum(share.time for share in shares)
    for number, (op, time, count, flops, moved) in enumerate(shares, 1):
        reached += time
        until_ns = total_ns if number == len(shares) else round(total_ns * reached / all_time)
        yield Portion(
            op, until_ns - given_ns, calls * count, trials, trials_ns, calls * flops, calls * moved, *whole[7:]
        )
        given_ns, trials, trials_ns = until_ns, 0, 0


def shares_of(variant: Variant) -> list[Share]:
    """Returns a variant's `op_shares`, and then one without an op for any time that they leave."""
    if variant.op or not variant.likely_ops:
        return [Share(variant.op, 1.0, 1.0, 1.0, 1.0)]
    shares = [Share(each.op, each.time, each.calls, each.flops, each.bytes) for each in variant.likely_ops]
    rest = Share(None, *(max(0.0, 1 - sum(column)) for column in list(zip(*shares, strict=True))[1:]))
    return [*shares, rest] if rest.time > _ROUNDING else shares


def whole_calls(calls: float, total_ns: int) -> int:
    """An op's share of a few calls may be less than one."""
    return max(round(calls), int(total_ns > 0))


class Work:
    """The time, calls and cost of many portions together."""

    __slots__ = ("_amounts", "_by_source", "_by_type", "_known_ns", "_shared_ns", "calls", "is_extended", "total_ns")

    def __init__(self, portions: Iterable[Portion] = ()) -> None:
        self.total_ns, self.calls, self.is_extended, self._shared_ns = 0, 0.0, False, 0
        self._amounts, self._known_ns = [0.0] * len(_AMOUNTS), [0] * len(_AMOUNTS)
        self._by_type: defaultdict[str, float] = defaultdict(float)
        self._by_source: defaultdict[CostSource, int] = defaultdict(int)
        for portion in portions:
            self.add(portion)

    @property
    def whole_calls(self) -> int:
        return whole_calls(self.calls, self.total_ns)

    def add(self, portion: Portion) -> None:
        cost, time_ns = portion.variant.cost, portion.total_ns
        self.total_ns += time_ns
        self.calls += portion.calls
        self.is_extended |= portion.is_extended
        if cost.source is None:
            return
        self._by_source[cost.source] += time_ns
        self._shared_ns += time_ns * cost.is_shared
        flops = 0.0 if cost.flops is None and portion.kernel.kind in ("memcpy", "memset") else cost.flops
        matmul_flops = 0.0 if flops == 0 else cost.matmul_flops
        for place, amount in enumerate((flops, cost.bytes, matmul_flops)):
            if amount is not None:
                self._amounts[place] += amount * (portion.byte_calls if place == 1 else portion.flop_calls)
                self._known_ns[place] += time_ns
        for label, amount in cost.flops_by_type or ((("", flops),) if flops else ()):
            self._by_type[label] += amount * portion.flop_calls

    def merge(self, other: "Work") -> None:
        self.total_ns += other.total_ns
        self.calls += other.calls
        self.is_extended |= other.is_extended
        self._shared_ns += other._shared_ns
        for place in range(len(_AMOUNTS)):
            self._amounts[place] += other._amounts[place]
            self._known_ns[place] += other._known_ns[place]
        for label, amount in other._by_type.items():
            self._by_type[label] += amount
        for source, time_ns in other._by_source.items():
            self._by_source[source] += time_ns

    def cost(self, calls: int = 1, *, is_kernel: bool = False) -> Cost:
        """The cost divided by `calls`. Only one kernel's is a share of an op's: a group has all the op's kernels."""
        costed_ns, least_ns = sum(self._by_source.values()), LEAST_TIME_SHARE * self.total_ns
        if not costed_ns:
            return Cost(note="None of its kernels has a cost.")
        scope = f"{text.percent(costed_ns / self.total_ns)} of its time"
        if costed_ns < least_ns:
            return Cost(note=f"Only {scope} has a cost.")
        flops, moved, matmul_flops = (
            amount / calls if known_ns >= least_ns else None
            for amount, known_ns in zip(self._amounts, self._known_ns, strict=True)
        )
        by_type = {} if flops is None or "" in self._by_type else self._by_type
        return Cost(
            flops=flops,
            bytes=moved,
            source=self._least_trusted(),
            note=f"The sum over its kernels, for {scope}." if costed_ns < self.total_ns else None,
            flops_by_type=tuple((label, amount / calls) for label, amount in by_type.items()),
            matmul_flops=matmul_flops,
            is_shared=is_kernel and self._shared_ns > self.total_ns - least_ns,
        )

    def _least_trusted(self) -> CostSource:
        sources, doubted_ns = sorted(self._by_source, key=MOST_TRUSTED_FIRST.index), 0
        while len(sources) > 1:
            doubted_ns += self._by_source[sources[-1]]
            if doubted_ns > NEGLIGIBLE_SHARE * self.total_ns:
                break
            sources.pop()
        return sources[-1]
