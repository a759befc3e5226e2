"""Finds the loop of a program that marks no steps, from the order of its launches.

A kernel that recurs at regular distances cuts the launches into rounds. Rounds nest: a model's layers, its tokens,
its requests. The steps are the innermost rounds that are not layers.
"""

import re
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.launches.arrays import Array, run_starts
from mage_tui.analysis.trace.window import Columns, Trace, by_variant

_SETS_UP = re.compile("distribution_|FillFunctor|copy_kernel")
_PRODUCT = re.compile("gemm|gemv|nvjet|matmul|xmma|cutlass|conv(?!ert)|Cijk_|triton_tem|(?<![a-z])b?mm(?![a-z])", re.I)
ATTENTION = re.compile("attention|attn|flash_?(fwd|infer)|fmha|sdpa|KVCacheKernel", re.IGNORECASE)
_SOFTMAX = re.compile("(?<!log)(?<!log_)softmax", re.IGNORECASE)

LEAST_IN_LOOP = 0.9
"""Of the work. With less, the program does several things in turn."""
MOST_OWN_BEFORE = 0.02
"""Of the time. More in other Triton kernels before the loop is no warm-up, but what the user came to measure."""
LEAST_ALIKE = 0.7
"""Of the rounds. The others have an occasional extra kernel, or a prefill."""
LONG_ROUND = 20
"""Launches. Rounds as long as this are alike if their lengths are, since libraries pick kernels by shape."""
FEWEST_LONG_ROUNDS, FEWEST_SHORT_ROUNDS = 4, 10
MOST_LAYERS = 128
MOST_LAYER_GROUPS = 16
"""Where kinds of layers take turns, several layers make a round."""
SMALLEST_LAYER = 4
"""Launches: a product, a bias and an activation, say. Such rounds need no head to be taken for layers."""
MOST_REPEATS_IN_A_STEP = 4
"""Of rounds that are no layers, as the additions of a stencil."""
NEXT_LEVEL = 1.5
"""How many times fewer the rounds around others are, at least."""
MOST_CALLS_PER_ROUND = 8
"""Of the kernel that marks the rounds."""
MOST_TRIED = 64


class Rounds(NamedTuple):
    cuts: Array
    """The positions of the launches that begin them. The last ends the last round."""
    is_alike: Array
    """Whether each is like most."""

    @property
    def typical(self) -> slice:
        alike = np.flatnonzero(self.is_alike)
        middle = alike[len(alike) // 2]
        return slice(self.cuts[middle], self.cuts[middle + 1])


def loop_cuts(trace: Trace, launches: Columns) -> Array | None:
    """Returns the position of each step's first launch, and the position after the last step. None without a loop.

    The launches are one process's, in the order of launching.
    """
    if len(launches) < FEWEST_SHORT_ROUNDS:
        return None
    sequence = _Sequence(trace, launches)
    levels: list[Rounds] = []
    for rounds in sequence.levels():
        levels = [] if sequence.are_layers(rounds) else [*levels, rounds]
    if not levels:
        return None
    rounds = levels[0]
    while (around := _around(rounds, levels)) and sequence.is_part_of(rounds, *around):
        rounds = around[0]
    is_long = rounds.typical.stop - rounds.typical.start >= LONG_ROUND
    if len(rounds.cuts) < (FEWEST_LONG_ROUNDS if is_long else FEWEST_SHORT_ROUNDS):
        return None
    cuts = sequence.from_the_loops_top(rounds)
    own_ns = launches.duration * by_variant(trace, lambda kernel, _: kernel.kind == "triton")[launches.variant]
    is_elsewhere = ~np.isin(launches.kernel[: cuts[0]], launches.kernel[rounds.typical])
    return None if own_ns[: cuts[0]][is_elsewhere].sum() > MOST_OWN_BEFORE * launches.duration.sum() else cuts


def _around(inner: Rounds, levels: list[Rounds]) -> tuple[Rounds, int] | None:
    """Returns the next rounds that each hold the same number of these, as a model does layers, and that number."""
    for outer in levels:
        if NEXT_LEVEL * len(outer.cuts) <= len(inner.cuts):
            counts = np.diff(np.searchsorted(inner.cuts, outer.cuts))
            count = int(np.median(counts))
            if 1 < count <= MOST_LAYERS and (counts == count).mean() >= LEAST_ALIKE:
                return outer, count
    return None


def _running(values: Array) -> Array:
    return np.concatenate((np.zeros(1, values.dtype), np.cumsum(values)))


class _Sequence:
    def __init__(self, trace: Trace, launches: Columns) -> None:
        self._trace, self._kernels = trace, launches.kernel
        self._is_work = is_work = np.zeros(max(trace.kernels) + 1, bool)
        for key, kernel in trace.kernels.items():
            is_work[key] = kernel.kind not in ("memcpy", "memset") and not _SETS_UP.search(kernel.full_name)
        self._work = _running(launches.duration * is_work[launches.kernel])
        # The sum of these over a round stands for its kernels. It may wrap around.
        self._digests = _running(np.random.default_rng(0).integers(1 << 62, size=len(is_work))[launches.kernel])
        # A graph is launched whole, so no round begins inside it.
        calls = run_starts(launches.order)
        self._call_start = np.repeat(calls, np.diff(calls, append=len(launches)))

    def levels(self) -> list[Rounds]:
        """Returns the regular rounds of each length, the shortest first."""
        keys = self._kernels.astype(np.uint16) if self._kernels.max() < 1 << 16 else self._kernels
        positions = np.argsort(keys, kind="stable")
        firsts = run_starts(keys[positions])
        counts = np.diff(firsts, append=len(keys))
        starts, ends = positions[firsts], positions[firsts + counts - 1]
        # Its first and last launch leave out one round between them.
        share = (self._work[ends] - self._work[starts]) * (counts / np.maximum(counts - 1, 1)) / max(self._work[-1], 1)
        wanted = np.flatnonzero((counts > 2) & (share >= LEAST_IN_LOOP))
        # Of those launched as often, the earliest are nearest to the top of the loop.
        wanted = wanted[np.lexsort((starts[wanted], counts[wanted]))]
        wanted = wanted[np.arange(len(wanted)) - np.searchsorted(counts[wanted], counts[wanted]) < 3]
        found = []
        for each in wanted[:MOST_TRIED].tolist():
            cuts = self._call_start[positions[firsts[each] : firsts[each] + counts[each]]]
            cuts = cuts[run_starts(cuts)]
            tried = (self._rounds(cuts[::calls], calls > 1) for calls in range(1, MOST_CALLS_PER_ROUND + 1))
            if rounds := next(filter(None, tried), None):
                found.append(rounds)
        # Most kernels of a loop also have a few calls outside it. At each level, take the one with the fewest.
        levels = []
        while found:
            most = max(len(rounds.cuts) for rounds in found)
            rivals = [rounds for rounds in found if NEXT_LEVEL * len(rounds.cuts) > most]
            levels.append(min(rivals, key=lambda rounds: ((~rounds.is_alike[1:]).sum(), -len(rounds.cuts))))
            found = [rounds for rounds in found if NEXT_LEVEL * len(rounds.cuts) <= most]
        return levels

    def _rounds(self, cuts: Array, is_strict: bool) -> Rounds | None:
        if len(cuts) < 3:
            return None
        lengths, work = np.diff(cuts), np.diff(self._work[cuts])
        length = _middle(lengths)
        is_alike = np.abs(lengths - length) <= length // 10
        if is_strict or length < LONG_ROUND:
            digests = np.diff(self._digests[cuts])
            goes_on = digests[1:] == digests[:-1]
            is_alike &= np.append(goes_on, False) | np.append(False, goes_on)
        if length < LONG_ROUND:
            usual_ns = _middle(work)
            is_alike &= (work <= 2 * usual_ns) & (2 * work >= usual_ns)
        # The first round may hold a library's benchmarks.
        holds_most = 2 * work[1:][is_alike[1:]].sum() > work[1:].sum()
        return Rounds(cuts, is_alike) if holds_most and is_alike.mean() >= LEAST_ALIKE else None

    def is_part_of(self, inner: Rounds, outer: Rounds, count: int) -> bool:
        """Whether the inner rounds are parts of a step, and not steps with something else after every `count`."""
        if self._ops_show_layers(inner) is False:
            return False
        own = self._kernels[inner.typical]
        fused = self._most_calls(own, ATTENTION)
        attentions = fused or self._most_calls(own, _SOFTMAX)
        # A mixture of experts reads its routing back in every layer.
        if attentions != 1 and self._reads_back(own):
            return False
        if not self._most_calls(own, _PRODUCT):
            return count <= MOST_REPEATS_IN_A_STEP
        # A model has an embedding, a head or a loss around its layers. Logging adds less.
        extra = np.setdiff1d(self._kernels[outer.typical], own)
        has_head = self._is_work[extra].sum() > 2 or self._most_calls(extra, _PRODUCT) > 0
        if attentions > 2:
            return has_head and count <= MOST_LAYER_GROUPS
        return bool(has_head or fused or len(own) <= SMALLEST_LAYER)

    def are_layers(self, rounds: Rounds) -> bool:
        """Whether these are a model's layers, whatever is around them."""
        if (by_ops := self._ops_show_layers(rounds)) is not None:
            return by_ops
        own = self._kernels[rounds.typical]
        longest = np.diff(np.flatnonzero(~rounds.is_alike), prepend=-1, append=len(rounds.is_alike)).max()
        is_block = self._most_calls(own, ATTENTION) in (1, 2) and self._most_calls(own, _PRODUCT) > 0
        return bool(is_block and longest <= MOST_LAYERS and not self._reads_back(own))

    def _ops_show_layers(self, rounds: Rounds) -> bool | None:
        """Whether a round's kernels were seen in more modules than it has calls of them. None if none was seen."""
        kernels, calls = np.unique(self._kernels[rounds.typical], return_counts=True)
        layers: dict[int, set[str]] = {key: set() for key in kernels.tolist()}
        for key, _, variant in self._trace.variants.values():
            if key in layers and variant.op and variant.op.layer:
                layers[key].add(variant.op.layer)
        is_spread = [len(own) > count for own, count in zip(layers.values(), calls.tolist(), strict=True) if own]
        return sum(is_spread) > 0.75 * len(is_spread) if is_spread else None

    def _most_calls(self, kernels: Array, pattern: re.Pattern[str]) -> int:
        counted = zip(*(each.tolist() for each in np.unique(kernels, return_counts=True)), strict=True)
        return max((calls for key, calls in counted if pattern.search(self._trace.kernels[key].full_name)), default=0)

    def _reads_back(self, kernels: Array) -> bool:
        found = (self._trace.kernels[key] for key in np.unique(kernels).tolist())
        return any(kernel.kind == "memcpy" and "DtoH" in kernel.name for kernel in found)

    def from_the_loops_top(self, rounds: Rounds) -> Array:
        """Moves the cuts back over the launches that precede the very first too, and adds the last round's end."""
        # Its kernel may have run before the loop too, as in a library's benchmarks.
        cuts, typical = rounds.cuts[max(rounds.is_alike.argmax() - 1, 0) :], rounds.typical
        reach = min(int(cuts[0]), int(np.diff(cuts).min()) - 1)
        same = self._kernels[cuts[0] - reach : cuts[0]] == self._kernels[typical.stop - reach : typical.stop]
        cuts = cuts - np.append(same[::-1], False).argmin()
        end = cuts[-1] + typical.stop - typical.start
        if end < len(self._kernels):
            cuts = np.append(cuts, end)
        cuts = np.unique(self._call_start[cuts])
        return np.append(cuts, end) if end == len(self._kernels) else cuts


def _middle(values: Array) -> int:
    return int(np.median(values[:: 1 + len(values) // 4096 | 1]))
