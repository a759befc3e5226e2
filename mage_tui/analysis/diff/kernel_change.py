"""One kernel's row of a comparison: how its time changed, and what else did."""

import difflib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mage_tui import text
from mage_tui.analysis.diff.matching import Unit, plain_source
from mage_tui.analysis.diff.noise import difference
from mage_tui.analysis.diff.samples import Sample
from mage_tui.analysis.diff.shape_pairs import Part, arguments_of
from mage_tui.records import Kernel, Variant
from mage_tui.snapshot.comparison import Change, Difference, KernelChange, ShapeChange, SourceLine, Verdict

MOST_UNLIKE = 0.5
"""Of a kernel's time or a run's. With more on shapes that the other run lacks, the rest does not speak for it."""

MOST_SHAPES_NAMED = 2
MOST_SOURCE_LINES = 3000
"""Beyond these, finding the least difference would take too long."""
_COUNTED = ("exact", "declared", "formula")


def time_in_both_ns(part: Part) -> int:
    return sum(each.total_ns for each in (part.old, part.new) if each)


def kernel_change(
    old: Unit | None, new: Unit | None, parts: list[Part], total_ns: float, by_step: bool
) -> KernelChange:
    parts = sorted(parts, key=time_in_both_ns, reverse=True)
    is_counted = any(part.old_weight or part.new_weight for part in parts)
    time = difference(parts, by_step=by_step) if is_counted else None
    verdict: Verdict = "new" if old is None else "gone" if new is None else "reshaped"
    if old and new and time and not _is_reshaped(parts):
        verdict = time.verdict
    kernel = (new or old or Unit(())).kernel
    old_call_ns, new_call_ns = _means_ns(parts)
    return KernelChange(
        key=f"kernel {parts[0].kernel}",
        name=kernel.name,
        full_name=kernel.full_name,
        kind=kernel.kind,
        verdict=verdict,
        old_calls=sum(part.old.calls for part in parts if part.old),
        new_calls=sum(part.new.calls for part in parts if part.new),
        old_call_ns=old_call_ns,
        new_call_ns=new_call_ns,
        time=time,
        effect=time.change_ns / total_ns if time and total_ns else None,
        changes=_changes_of(old.kernel, new.kernel, parts, by_step=by_step) if old and new else (),
        shapes=tuple(map(_shape, parts)),
        source=_source_diff(old.kernel, new.kernel) if old and new else (),
    )


def _is_reshaped(parts: Sequence[Part]) -> bool:
    """Most of what is counted of it, in both runs, is on shapes that the other lacks."""
    sides = (
        [(part.is_like, part.old.mean_ns * part.old_weight) for part in parts if part.old],
        [(part.is_like, part.new.mean_ns * part.new_weight) for part in parts if part.new],
    )
    if not any(part.is_like for part in parts):
        return True
    return all(sum(ns for like, ns in side if not like) > MOST_UNLIKE * sum(ns for _, ns in side) for side in sides)


def _means_ns(parts: Sequence[Part]) -> tuple[float | None, float | None]:
    def mean(weighted: list[tuple[Sample, int]]) -> float | None:
        calls = sum(count for _, count in weighted)
        return sum(sample.mean_ns * count for sample, count in weighted) / calls if calls else None

    if like := [(part.old, part.new) for part in parts if part.old and part.new]:
        return mean([(old, old.calls) for old, _ in like]), mean([(new, old.calls) for old, new in like])
    olds, news = [part.old for part in parts if part.old], [part.new for part in parts if part.new]
    return mean([(each, each.calls) for each in olds]), mean([(each, each.calls) for each in news])


def _shape(part: Part) -> ShapeChange:
    old, new = part.old, part.new
    verdict: Verdict = "new" if old is None else "gone"
    if old and new:
        verdict = difference([replace(part, old_weight=1, new_weight=1)]).verdict
    calls = old.calls if old else 0, new.calls if new else 0
    return ShapeChange(part.label, *calls, old.mean_ns if old else None, new.mean_ns if new else None, verdict)


def ranked(kernels: list[KernelChange]) -> tuple[KernelChange, ...]:
    def order(kernel: KernelChange) -> tuple[bool, float, str]:
        return kernel.verdict == "noise", -abs((kernel.time or Difference(0, 0, 0)).change_ns), kernel.name

    return tuple(sorted(kernels, key=order))


def _changes_of(old: Kernel, new: Kernel, parts: Sequence[Part], *, by_step: bool) -> tuple[Change, ...]:
    """`parts` are most GPU time first. Where several changed in one respect, the first speaks for all."""
    found = [*_calls(parts, by_step), *_shapes(parts)]
    for part in parts:
        if part.old and part.new and part.old.variant != part.new.variant:
            found += _settings(part.old, part.new)
    if old.name != new.name:
        found.append(Change("name", old.name, new.name))
    firsts: dict[str, Change] = {}
    for change in found:
        firsts.setdefault(change.what, change)
    return tuple(firsts.values())


def _source_diff(old: Kernel, new: Kernel) -> tuple[SourceLine, ...]:
    before, after = plain_source(old), plain_source(new)
    if before is None or after is None or old.source is None or new.source is None or before == after:
        return ()
    olds, news = (each.rstrip().split("\n") for each in (before, after))
    matcher = difflib.SequenceMatcher(None, olds, news, autojunk=len(news) > MOST_SOURCE_LINES)
    lines: list[SourceLine] = []
    for tag, old_first, old_stop, new_first, new_stop in matcher.get_opcodes():
        for at in range(old_first, old_stop):
            counterpart = new.source.line + new_first + at - old_first if tag == "equal" else None
            lines.append(SourceLine(" " if tag == "equal" else "-", olds[at], old.source.line + at, counterpart))
        if tag != "equal":
            lines += (SourceLine("+", news[at], None, new.source.line + at) for at in range(new_first, new_stop))
    return tuple(lines) if any(line.mark != " " for line in lines) else ()


def _calls(parts: Sequence[Part], by_step: bool) -> Iterator[Change]:
    old, new = sum(part.old_weight for part in parts), sum(part.new_weight for part in parts)
    if not math.isclose(old, new, rel_tol=0.005) and round(old, 2) != round(new, 2):
        yield Change("calls a step" if by_step else "calls", *(f"{round(each, 2):,.10g}" for each in (old, new)))


def _shapes(parts: Sequence[Part]) -> Iterator[Change]:
    gone, added = [part.label for part in parts if not part.new], [part.label for part in parts if not part.old]
    if gone or added:
        yield Change("shapes", *(text.first_of(each, MOST_SHAPES_NAMED) or None for each in (gone, added)))


def _settings(old: Sample, new: Sample) -> Iterator[Change]:
    """What only one backend can see is no change."""
    one, other = old.variant, new.variant
    if one.warps is not None and other.warps is not None:
        yield from _differing(dict(one.constexprs), dict(other.constexprs))
    before, after = _launch(one), _launch(other)
    if "num_warps" in before and "num_warps" in after:
        before.pop("block", None)
    known = [name for name in before if name in after]
    yield from _differing({name: before[name] for name in known}, {name: after[name] for name in known})
    if arguments_of(one) and arguments_of(other):
        before, after = ({item.name: text.argument(item) for item in arguments_of(each)} for each in (one, other))
        yield from _differing(before, after)


def _differing(before: dict[str, str], after: dict[str, str]) -> Iterator[Change]:
    for name in before | after:
        if before.get(name) != after.get(name):
            yield Change(name, before.get(name), after.get(name))


def _launch(variant: Variant) -> dict[str, str]:
    cost = variant.cost
    is_counted = cost.source in _COUNTED and not cost.is_shared
    facts = {
        "num_warps": text.count(variant.warps),
        "num_stages": text.count(variant.stages),
        "registers": text.count(variant.registers),
        "spills": text.count(variant.spills),
        "shared memory": text.capacity(variant.shared_bytes),
        "grid": text.dim3(variant.grid),
        "block": text.dim3(variant.block),
        "bytes": text.size(cost.bytes if is_counted else None),
        "FLOPs": text.flops(cost.flops if is_counted else None),
    }
    return {name: value for name, value in facts.items() if value != text.UNKNOWN}
