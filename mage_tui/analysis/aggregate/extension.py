"""Extends what surveys saw to the launches that they did not: their likely ops, and for library kernels a cost."""

import functools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from mage_tui.analysis.aggregate.means import mean_cost
from mage_tui.analysis.aggregate.op_shares import scaled_cost
from mage_tui.analysis.aggregate.totals import Totals
from mage_tui.records import Cost, Kernel, Op, OpShare, Variant, Variants

MOST_RESIZED_SHARE = 0.05
"""Of the time outside surveys. With more in kernels that surveys saw only on other grids, the shapes vary."""
LIKE_TIME, LIKE_NS = 1.25, 2_000
"""Launches on one grid whose times differ by more than this factor and this much are taken to have other shapes."""
FARTHEST_RATE = 4
"""A rate says nothing of launches that are so many times longer or shorter than any that it was measured on."""
SAME_GRID = "From surveyed launches of this kernel on the same grid."
OTHER_SHAPES = "Its shapes were not surveyed. This is its time at the rate of like launches that were."
TOO_UNLIKE = Cost(note="Its shapes were not surveyed, and its time is unlike that of launches that were.")

_NVJET = re.compile(r"(nvjet_(?:sm\d+_)?[a-z]+)_.*(_[NT]{2})[NT]$")
_TILING = re.compile(r"\d+(x\d+)+|(stages?|align|knob_?)\d+")


class _Pool(NamedTuple):
    """Surveyed launches that are alike."""

    shares: tuple[OpShare, ...]
    cost: Cost
    """The mean of a call."""
    mean_ns: float
    range_ns: tuple[float, float]


class Extension:
    def __init__(self, variants: Variants, totals: Mapping[int, Totals]) -> None:
        self._variants, self._totals = variants, totals
        self._members: defaultdict[Hashable, list[int]] = defaultdict(list)
        self._pools: dict[Hashable, _Pool] = {}
        others = []
        for key, (_, kernel, variant) in variants.items():
            if key in totals and totals[key].calls:
                if variant.op is None:
                    others.append(key)
                for likeness in _likenesses(kernel, variant) if variant.op else ():
                    self._members[likeness].append(key)
        times = [0, 0, 0]
        for key in others:
            _, kernel, variant = variants[key]
            known = [each in self._members for each in _likenesses(kernel, variant)]
            if kernel.kind == "library" and any(known):
                times[known.index(True)] += totals[key].total_ns
        self._do_shapes_vary = sum(times[1:]) > MOST_RESIZED_SHARE * sum(times)

    def of(self, kernel: Kernel, variant: Variant, totals: Totals) -> Variant:
        """Takes a variant without an op, as it is stored."""
        exact, *looser = _likenesses(kernel, variant)
        is_library = kernel.kind == "library"
        # A library picks its kernel by the shapes, so where those vary one kernel serves now this op and now that.
        choices = looser[::-1] if self._do_shapes_vary and is_library else [exact, *looser]
        likeness = next((each for each in choices if each in self._members), None)
        if likeness is None or not totals.calls:
            return variant
        pool = self._pools.get(likeness) or self._pools.setdefault(likeness, self._pool(self._members[likeness]))
        if not is_library or variant.cost.source is not None:
            return replace(variant, likely_ops=pool.shares)
        cost = _extended_cost(pool, totals.total_ns / totals.calls, is_same_grid=likeness == exact)
        return replace(variant, likely_ops=pool.shares, cost=cost)

    def _pool(self, members: Iterable[int]) -> _Pool:
        parts = sorted(((self._variants[key][2], self._totals[key]) for key in members), key=lambda p: -p[1].total_ns)
        sums: dict[Op, list[float]] = {}
        for variant, totals in parts:
            assert variant.op is not None
            calls, cost = totals.calls, variant.cost
            amounts = (totals.total_ns, calls, calls * (cost.flops or 0), calls * (cost.bytes or 0))
            own = sums.setdefault(variant.op, [0.0] * len(amounts))
            own[:] = map(sum, zip(own, amounts, strict=True))
        wholes = [sum(column) for column in zip(*sums.values(), strict=True)]
        shares = (
            OpShare(
                op, *(part / whole if whole else own[1] / wholes[1] for part, whole in zip(own, wholes, strict=True))
            )
            for op, own in sums.items()
        )
        means_ns = [totals.total_ns / totals.calls for _, totals in parts]
        return _Pool(
            tuple(sorted(shares, key=lambda each: -each.time)),
            mean_cost([(variant.cost, totals) for variant, totals in parts]),
            wholes[0] / wholes[1],
            (min(means_ns), max(means_ns)),
        )


def _extended_cost(pool: _Pool, mean_ns: float, *, is_same_grid: bool) -> Cost:
    cost = pool.cost
    if cost.source is None:
        return cost
    shorter_ns, longer_ns = sorted((mean_ns, pool.mean_ns))
    if is_same_grid and longer_ns <= max(LIKE_TIME * shorter_ns, shorter_ns + LIKE_NS):
        # One formula is no account of several ops.
        note = f"{SAME_GRID} {cost.note}" if len({each.op.cost.note for each in pool.shares}) == 1 else SAME_GRID
        return replace(
            cost, source=cost.source if cost.source in ("estimate", "upper_bound") else "extended", note=note
        )
    if not pool.mean_ns or not pool.range_ns[0] / FARTHEST_RATE <= mean_ns <= pool.range_ns[1] * FARTHEST_RATE:
        return TOO_UNLIKE
    return replace(scaled_cost(cost, mean_ns / pool.mean_ns), source="estimate", note=OTHER_SHAPES, strided=None)


def _likenesses(kernel: Kernel, variant: Variant) -> tuple[Hashable, Hashable, Hashable]:
    """What a launch shares with those that are the same, with those of its kernel, and with those of its family."""
    size = variant.cost.bytes if kernel.kind in ("memcpy", "memset") else variant.arguments
    own = variant.device, kernel.full_name
    family = _family(kernel.name) if kernel.kind == "library" else kernel.full_name
    return (own, variant.grid, variant.block, variant.shared_bytes, size), own, (variant.device, family, None)


@functools.lru_cache(maxsize=4096)
def _family(name: str) -> str:
    """A kernel's name without its tile sizes. Its types and its operands' layouts stay."""
    return _TILING.sub("", _NVJET.sub(r"\1\2", name))
