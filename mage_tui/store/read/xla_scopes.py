"""Gives a JAX program's variants their ops, which follow from XLA's ranges and the order of its launches."""

import threading
from dataclasses import replace

import numpy as np

from mage_tui.analysis.launches.arrays import concatenated
from mage_tui.analysis.launches.xla_ops import has_xla_ranges, xla_ops
from mage_tui.records import OpShare, Variants
from mage_tui.store.read.state import State

MOST_READ = 200_000
"""Launches. One whole run of each compiled function is enough."""


class XlaScopes:
    """Keeps its answers from one state of a live session to the next."""

    def __init__(self) -> None:
        self._shares: dict[int, tuple[OpShare, ...]] = {}
        self._read_at = (0, 0)
        """The number of variants, and of calls."""
        self._known: tuple[Variants, Variants] = {}, {}
        self._latest: tuple[State, State] | None = None
        self._lock = threading.Lock()

    def add_to(self, state: State) -> State:
        with self._lock:
            if self._latest is None or self._latest[0] is not state:
                is_jax = state.chunks and has_xla_ranges(state.range_counts.keys())
                self._latest = state, self._with_scopes(state) if is_jax else state
            return self._latest[1]

    def _with_scopes(self, state: State) -> State:
        now = len(state.variants), state.header.info.calls
        is_due = now[0] > self._read_at[0] or now[1] > 1.5 * self._read_at[1] or not state.header.is_live
        if is_due:
            count = int(np.searchsorted(np.cumsum([each.size for each in state.chunks[::-1]]), MOST_READ)) + 1
            if parts := [each for each in map(state.bulk.launches, state.chunks[-count:]) if each is not None]:
                self._shares |= xla_ops(concatenated(parts), state.ranges.all, state.ranges.names, state.variants)
            self._read_at = now
        if is_due or self._known[0] is not state.variants:
            variants = dict(state.variants)
            for key, shares in self._shares.items():
                if key in variants and not variants[key][2].op_shares:
                    kernel_id, kernel, variant = variants[key]
                    variants[key] = kernel_id, kernel, replace(variant, likely_ops=shares)
            self._known = state.variants, variants
        return replace(state, variants=self._known[1])
