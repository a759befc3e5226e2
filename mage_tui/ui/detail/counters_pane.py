"""What Nsight Compute measured of one variant."""

from mage_tui import text
from mage_tui.records import Counters, clocks
from mage_tui.snapshot import VariantDetail
from mage_tui.snapshot.estimate_marks import AT_LEAST, cost_mark
from mage_tui.ui.draw.charts import gauge
from mage_tui.ui.draw.spans import Line, blank, centered_message, joined
from mage_tui.ui.widgets.canvas import Entry, TextPane, entry_lines, facts
from mage_tui.ui.widgets.key_names import key_for

MOST_STALLS = 5
LEAST_STALL_SHARE = 0.02
_GAUGE_CELLS = 10
_STALLS = {
    "long_scoreboard": "global or local memory",
    "short_scoreboard": "shared memory, special math",
    "barrier": "the block's other warps",
    "membar": "a memory fence",
    "math_pipe_throttle": "a busy arithmetic unit",
    "mio_throttle": "the shared memory queue",
    "lg_throttle": "the global memory queue",
    "tex_throttle": "the texture or fp64 queue",
    "gmma": "the tensor cores",
    "wait": "an instruction's fixed delay",
    "not_selected": "ready; another warp ran",
    "selected": "running",
    "no_instruction": "instruction fetch",
    "branch_resolving": "a branch",
    "dispatch_stall": "the dispatcher",
    "imc_miss": "the constant cache",
    "drain": "its last stores",
    "sleeping": "asleep",
}


def _known(*pairs: tuple[str, str]) -> Line:
    return facts(*(pair for pair in pairs if pair[1] != text.UNKNOWN))


def _stall_entries(counters: Counters) -> list[Entry]:
    shown = [each for each in counters.stalls[:MOST_STALLS] if each[1] >= LEAST_STALL_SHARE]
    return [
        (
            "" if at else "stalls",
            [
                (f"{text.percent(share, 0):>4} ", "bold"),
                *gauge(share, _GAUGE_CELLS),
                (f" {text.printable(state).replace('_', ' ')}", ""),
                (f": {_STALLS[state]}" if state in _STALLS else "", "muted"),
            ],
        )
        for at, (state, share) in enumerate(shown)
    ]


def _entries(shown: VariantDetail, counters: Counters) -> list[Entry]:
    absent: Line = [(text.UNKNOWN, ""), (" not collected", "muted")]
    traffic = _known(("read", text.size(counters.dram_read_bytes)), ("written", text.size(counters.dram_write_bytes)))
    dram = (
        absent
        if counters.dram_bytes is None
        else joined([[(text.size(counters.dram_bytes), "bold")], traffic], blank(2))
    )
    cost = shown.variant.cost
    if (
        counters.dram_bytes is not None
        and cost.bytes
        and cost.source not in ("counters", "estimate")
        and not cost.is_shared
    ):
        dram += [(f"  {AT_LEAST if cost_mark(cost) else ''}{counters.dram_bytes / cost.bytes:.2f}× its cost", "muted")]
    by_type = facts(*((text.printable(label), text.flops(flops)) for label, flops in counters.flops_by_type))
    if counters.flops is not None:
        work = joined([[(text.flops(counters.flops), "bold")], by_type], blank(2))
    else:
        work = [*by_type, ("  not every unit was counted", "muted")] if by_type else absent
    occupancy = _known(
        ("achieved", text.percent(counters.achieved_occupancy, 0)),
        ("possible", text.percent(shown.row.occupancy.share if shown.row.occupancy else None, 0)),
    )
    busy = _known(("SMs", text.percent(counters.sm_throughput, 0)), ("DRAM", text.percent(counters.dram_throughput, 0)))
    hits = _known(("L1", text.percent(counters.l1_hit_rate, 0)), ("L2", text.percent(counters.l2_hit_rate, 0)))
    apart = "" if clocks.traits(shown.kernel.clock).has_counters else "; in no other metric"
    return [
        ("DRAM", dram),
        ("FLOPs", work),
        ("of peak", busy or absent),
        ("cache hits", hits or absent),
        ("occupancy", absent if counters.achieved_occupancy is None else occupancy),
        *(_stall_entries(counters) or [("stalls", absent)]),
        ("ncu's time", [(text.duration(counters.duration_ns), ""), (f" alone on the GPU{apart}", "muted")]),
    ]


class CountersPane(TextPane):
    def __init__(self) -> None:
        super().__init__("counters")
        self._shown: VariantDetail | None = None

    def update(self, variant: VariantDetail | None) -> None:
        self._shown = variant
        self.offered = variant is not None and variant.variant.counters is not None
        self.redraw()

    def heading(self) -> Line:
        if self._shown is None or (counters := self._shown.variant.counters) is None:
            return []
        launches = "1 launch" if counters.launches == 1 else f"mean of {text.count(counters.launches)} launches"
        return [(f"by ncu, {launches}", "muted")]

    def text_lines(self, width: int) -> list[Line]:
        if self._shown is None or (counters := self._shown.variant.counters) is None:
            return []
        return entry_lines(_entries(self._shown, counters), width)

    def body(self, width: int, height: int) -> list[Line]:
        hint = f"{key_for('kernel.counters', 'N')} reruns this kernel under ncu, once the run has ended."
        return super().body(width, height) or centered_message("This variant has no counters", hint, width, height)
