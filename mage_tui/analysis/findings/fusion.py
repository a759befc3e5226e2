"""Runs of memory-bound kernels on one stream, each of which writes out what the next may read straight back."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mage_tui import text
from mage_tui.analysis.aggregate.grouping import row_key
from mage_tui.analysis.findings.idioms import Idiom, idiom_of, plain_name
from mage_tui.analysis.findings.scope import Scope
from mage_tui.analysis.findings.source_lines import SourceSpan, source_spans
from mage_tui.analysis.launches.arrays import Array, run_starts
from mage_tui.analysis.trace.window import Columns, by_variant
from mage_tui.records import Kernel, Variant
from mage_tui.snapshot import Finding

LEAST_RUN = 3
LEAST_PASSES = 15
"""In all runs together, so that what happens once is no finding."""
MOST_FUSED = 8
"""The passes that one kernel is taken to replace. More calls of one kernel in a row are a benchmark of it."""
MOST_IN_A_LAYER = 32
"""A longer run from a few lines is a loop, as over an optimizer's tensors."""
LEAST_FULL_PASS = 0.25
"""Of the longest. A shorter pass works on less than the whole tensor, such as one value per row."""
SMALL_KERNEL_NS = 10_000
"""Nothing shows whether hand-written kernels feed each other, so they count only where a launch is most of the cost."""
MOST_FLOPS_PER_BYTE = 10
MOST_GAP_NS = 1_000_000

_ELEMENTWISE = re.compile(r"at(?:::|6)native.*?(?<!index_)(?<!gather_)(?:elementwise|reduce)_kernel")
_FOREACH = "foreach_"
_FOREACH_WORDS = (
    "Unfused optimizer step",
    "Create the optimizer with fused=True, or put torch.compile around its step.",
)


class Fusion(NamedTuple):
    findings: list[Finding]
    kernels: set[int]
    """Those that spend most of their time in the runs of a finding."""


class _Passes(NamedTuple):
    """A pass over the data is one launch, or the launches among which a foreach op divides its tensors."""

    first: Array
    last: Array
    time_ns: Array
    run: Array

    def only(self, chosen: Array, least_run: int) -> "_Passes":
        """Keeps the chosen passes, and drops the sequences that this leaves too short."""
        kept = np.flatnonzero(chosen)
        kept = kept[np.bincount(self.run[kept])[self.run[kept]] >= least_run]
        return _Passes(*(column[kept] for column in self))


def fusion(scope: Scope, starved: Array) -> Fusion:
    """`starved` are the positions of the launches for which the CPU is blamed already."""
    found = Fusion([], set())
    if not scope.has_true_clock:
        return found
    launches = _by_stream(scope)
    is_foreach = by_variant(scope.trace, lambda kernel, _: kernel.name.startswith(_FOREACH))[launches.variant]
    is_late = np.zeros(len(scope.everything), bool)
    is_late[starved] = True
    kernel_times = np.bincount(launches.kernel, launches.duration)
    times = np.zeros(len(kernel_times))
    for foreach, wanted in ((False, _is_candidate(scope, launches)), (True, is_foreach)):
        if not wanted.any():
            continue
        passes = _passes(scope, launches, wanted, is_late[launches.position], foreach)
        for part, span in [(passes, None)] if foreach else _by_source(scope, launches, passes):
            if scope.matters(saved_ns := _saved_ns(part, foreach=foreach, is_one_layer=span is not None)):
                times += np.bincount(launches.kernel[part.first], part.time_ns, len(times))
                found.findings.append(_finding(scope, launches, part, saved_ns, foreach, span))
    found.kernels.update(np.flatnonzero(2 * times > kernel_times).tolist())
    return found


def _by_stream(scope: Scope) -> Columns:
    """Orders the launches by stream, without memsets: a reduction uses one to clear its counters mid-sequence."""
    is_memset = by_variant(scope.trace, lambda kernel, _: kernel.kind == "memset")[scope.launches.variant]
    launches = scope.launches.where(~is_memset)
    lanes = _lanes(scope, launches)
    return launches if (lanes == lanes[:1]).all() else launches.at(np.argsort(lanes, kind="stable"))


def _lanes(scope: Scope, launches: Columns) -> Array:
    """CUPTI numbers a process's streams across its GPUs."""
    lanes: Array = launches.pid.astype(np.int64) << 32 | scope.trace.launches["stream"][launches.position]
    return lanes


@functools.lru_cache(maxsize=4096)
def _is_elementwise(full_name: str) -> bool:
    return _ELEMENTWISE.search(full_name) is not None


def _is_pass_of_aten(kernel: Kernel, variant: Variant) -> bool:
    is_clone = kernel.kind == "memcpy" and "DtoD" in kernel.full_name and variant.op is not None
    return is_clone or _is_elementwise(kernel.full_name)


def _streams_through_memory(kernel: Kernel, variant: Variant) -> bool:
    """Inductor's kernels are left alone: it has fused what it could."""
    cost = variant.cost
    if kernel.kind != "triton" or cost.source in (None, "estimate") or cost.matmul_flops or not cost.bytes:
        return False
    return cost.flops is not None and cost.flops <= MOST_FLOPS_PER_BYTE * cost.bytes


def _is_candidate(scope: Scope, launches: Columns) -> Array:
    is_aten = by_variant(scope.trace, _is_pass_of_aten)[launches.variant]
    is_own = by_variant(scope.trace, _streams_through_memory)[launches.variant]
    streaks = np.diff(run_starts(launches.kernel), append=len(launches))
    is_candidate: Array = is_aten | (is_own & (launches.duration <= SMALL_KERNEL_NS))
    return is_candidate & np.repeat(streaks <= MOST_FUSED, streaks)


def _passes(scope: Scope, launches: Columns, wanted: Array, is_late: Array, foreach: bool) -> _Passes:
    members = np.flatnonzero(wanted)
    kernels = launches.kernel[members]
    goes_on = (np.diff(members) == 1) & (np.diff(_lanes(scope, launches)[members]) == 0)
    goes_on &= launches.start[members[1:]] - launches.end[members[:-1]] < MOST_GAP_NS
    opens_run = np.append(True, ~goes_on)
    changes = opens_run | np.append(True, np.diff(kernels) != 0)
    runs, run_of = np.flatnonzero(opens_run), np.cumsum(opens_run) - 1
    is_kept = np.add.reduceat(changes, runs, dtype=np.int64) >= LEAST_RUN
    is_kept &= 2 * np.add.reduceat(is_late[members], runs, dtype=np.int64) < np.diff(runs, append=len(members))
    opens = np.flatnonzero(changes) if foreach else np.arange(len(members))
    closes = np.append(opens[1:], len(members)) - 1
    times = np.add.reduceat(launches.duration[members], opens)
    kept = is_kept[run_of[opens]]
    return _Passes(members[opens[kept]], members[closes[kept]], times[kept], run_of[opens[kept]])


def _by_source(scope: Scope, launches: Columns, passes: _Passes) -> Iterator[tuple[_Passes, SourceSpan | None]]:
    """Yields each span of source that is significant by itself, and then all the rest together."""
    if not len(passes.run):
        return
    spans, span_of = source_spans(scope.trace, launches.variant[passes.first], passes.run)
    is_left = np.ones(len(span_of), bool)
    for number, time_ns in enumerate(np.bincount(span_of + 1, passes.time_ns)[1:].tolist()):
        if not scope.matters(time_ns):
            continue
        part = passes.only(span_of == number, 2)
        if scope.matters(_saved_ns(part, is_one_layer=True)):
            is_left &= span_of != number
            yield part, spans[number]
    yield passes.only(is_left, LEAST_RUN), None


def _saved_ns(passes: _Passes, *, foreach: bool = False, is_one_layer: bool = False) -> int:
    """A fused kernel can beat the longest pass that it replaces, which may be over widened copies of its inputs.

    An optimizer's cannot, since it must move all of its state.
    """
    if len(passes.run) < LEAST_PASSES:
        return 0
    runs = run_starts(passes.run)
    sizes = np.diff(runs, append=len(passes.run))
    place_in_run = np.arange(len(passes.run)) - np.repeat(runs, sizes)
    is_whole = np.repeat(sizes <= MOST_IN_A_LAYER, sizes) & is_one_layer
    opens = np.where(is_whole, place_in_run, place_in_run % MOST_FUSED) == 0
    fused = np.maximum.reduceat(passes.time_ns, np.flatnonzero(opens))
    if not foreach:
        longest = fused[np.cumsum(opens) - 1]
        full = np.where(passes.time_ns >= LEAST_FULL_PASS * longest, passes.time_ns, longest)
        fused = np.minimum.reduceat(full, np.flatnonzero(opens))
    return int(passes.time_ns.sum() - fused.sum())


def _finding(
    scope: Scope, launches: Columns, passes: _Passes, saved_ns: int, foreach: bool, span: SourceSpan | None
) -> Finding:
    runs = run_starts(passes.run)
    sizes, times = np.diff(runs, append=len(passes.run)), np.add.reduceat(passes.time_ns, runs)
    kernels = launches.kernel[passes.first]
    # Runs of one length that begin and end alike are taken for the same place in the program.
    places = (kernels[runs].astype(np.int64) << 20 ^ kernels[runs + sizes - 1]) << 20 ^ sizes
    place_of = np.unique(places, return_inverse=True)[1]
    alike = np.flatnonzero(place_of == np.bincount(place_of, times).argmax())
    example = alike[len(alike) // 2]
    shown = slice(runs[example], runs[example] + sizes[example])
    names = [scope.trace.kernels[each].name for each in kernels[shown].tolist()]
    total_ns = int(times.sum())
    evidence = (
        f"{text.count(len(passes.run))} memory-bound launches, in {text.count(len(runs))} "
        f"sequence{'s' if len(runs) > 1 else ''}, take {text.duration(total_ns)}: "
        f"{text.percent(total_ns / scope.summed_ns, 0)} of GPU time. The top sequence is {text.first_of(names, 6)}."
    )
    op = scope.trace.variants[int(launches.variant[passes.first[shown][0]])][2].op
    if span:
        evidence = f"At {span}, {evidence}"
    elif op and op.file and op.line:
        evidence += f" It begins at {op.file}:{op.line}."
    kernel_id = int(np.bincount(kernels[shown], passes.time_ns[shown]).argmax())
    idiom = idiom_of(span.forward_ops(scope.trace)) if span else None
    if span and idiom and idiom.also_replaces:
        saved_ns = _replaced_ns(scope, launches, passes, span, idiom)
        evidence += " The saving is all of their time, plus that of the batched matmuls and the softmax."
    title, advice = _FOREACH_WORDS if foreach else _words(scope, idiom, scope.trace.kernels[kernel_id])
    return Finding(
        rule="fusable",
        title=title,
        evidence=evidence,
        advice=advice,
        at_stake_ns=scope.on_the_clock(saved_ns),
        kernel=scope.trace.kernels[kernel_id].name,
        row_key=row_key(kernel_id),
        window_ns=(int(launches.start[passes.first[shown][0]]), int(launches.end[passes.last[shown][:50][-1]])),
    )


def _replaced_ns(scope: Scope, launches: Columns, passes: _Passes, span: SourceSpan, idiom: Idiom) -> int:
    """Returns the time that the fused op replaces. The same lines may also launch a module's projections."""
    names = idiom.also_replaces.split()

    def is_its_own(_: Kernel, variant: Variant) -> bool:
        return variant.op is not None and span.has_near(variant.op) and plain_name(variant.op.name) in names

    is_replaced = by_variant(scope.trace, is_its_own)[launches.variant]
    is_replaced[passes.first] = True
    return int(launches.duration[is_replaced].sum())


def _words(scope: Scope, idiom: Idiom | None, top: Kernel) -> tuple[str, str]:
    """A title and advice."""
    if idiom:
        return f"Looks like {idiom.name}, unfused", idiom.advice
    advice = "Put torch.compile around that code, or write it as one Triton kernel, so that the data is read only once."
    if top.kind == "library" and not scope.has_ops:
        advice += " Run with --ops to get the source lines."
    return "Memory-bound kernels that could fuse", advice
