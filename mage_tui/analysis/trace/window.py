"""An interval of a session, launch by launch: what findings, steps and the timeline are worked out from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mage_tui.analysis.launches.arrays import Array
from mage_tui.records import Compilation, Gap, Tuning, Variants, clocks
from mage_tui.snapshot import Gpu


@dataclass(frozen=True, eq=False)
class Trace:
    launches: Array
    """ORDERED_LAUNCH, by start, tuning included."""
    variants: Variants
    spans: tuple[Array, Array]
    """The starts and ends of the time that was chosen, in order. The time between them is not idle, but left out."""
    ranges: Array
    """RANGE, by begin."""
    range_names: Mapping[int, str] = field(default_factory=dict)
    gpus: Sequence[Gpu] = ()
    tunings: Sequence[Tuning] = ()
    compilations: Sequence[Compilation] = ()
    ranks: Mapping[int, int] = field(default_factory=dict)
    """By pid."""
    has_gaps: bool = False
    """Launches were dropped or another profiler took over, so time without launches may not have been idle."""
    gaps: Sequence[Gap] = ()
    """Those that touch the chosen time and process."""
    notes: Sequence[str] = ()
    is_cut: tuple[bool, bool] = (False, False)
    """Whether launches were left out before these, and whether others follow or may follow."""

    @property
    def clocks(self) -> list[clocks.ClockTraits]:
        """The traits of each clock that timed one of the session's kernels."""
        return list(map(clocks.traits, {kernel.clock for _, kernel, _ in self.variants.values()}))
