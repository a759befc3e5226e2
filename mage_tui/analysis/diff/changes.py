"""What changed about a kernel, other than its time."""

import difflib
import math
from collections.abc import Iterator, Sequence

from mage_tui import text
from mage_tui.analysis.diff.matching import plain_source
from mage_tui.analysis.diff.samples import Sample
from mage_tui.analysis.diff.shape_pairs import Part, arguments_of
from mage_tui.records import Kernel, Variant
from mage_tui.snapshot.comparison import Change, SourceLine

MOST_SHAPES_NAMED = 2
MOST_SOURCE_LINES = 3000
"""Beyond these, finding the least difference would take too long."""
_COUNTED = ("exact", "declared", "formula")


def changes_of(old: Kernel, new: Kernel, parts: Sequence[Part], *, by_step: bool) -> tuple[Change, ...]:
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


def source_diff(old: Kernel, new: Kernel) -> tuple[SourceLine, ...]:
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
    if not math.isclose(old, new, rel_tol=0.005):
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
