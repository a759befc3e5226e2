"""Within one kernel, pairs the launches of one run with those of the other that did the same work."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from mage_tui import text
from mage_tui.analysis.diff.matching import Unit, take_alike
from mage_tui.analysis.diff.samples import Sample, pooled
from mage_tui.analysis.launches.arrays import grouped
from mage_tui.records import Argument, Variant

MOST_UNPAIRED = 8
"""More shapes than this without a partner are a kernel whose shapes keep changing. They count as one part."""


@dataclass(eq=False)
class Part:
    """A kernel on one set of shapes. The weights are its calls in the comparison's unit; both 0 if it is left out."""

    kernel: int
    old: Sample | None
    new: Sample | None
    is_shared: bool = True
    """Both runs have its kernel."""
    pooled_shapes: int = 1
    old_weight: float = 0.0
    new_weight: float = 0.0

    @property
    def either(self) -> Sample:
        sample = self.new or self.old
        assert sample is not None
        return sample

    @property
    def is_like(self) -> bool:
        return self.old is not None and self.new is not None

    @property
    def label(self) -> str:
        return f"{self.pooled_shapes:,} other shapes" if self.pooled_shapes > 1 else shape_label(self.either)


def arguments_of(variant: Variant) -> tuple[Argument, ...]:
    return variant.arguments or (variant.op.arguments if variant.op else ())


def shape_label(sample: Sample) -> str:
    variant = sample.variant
    if (size := _copied(sample)) is not None:
        return text.size(size)
    tensors = dict.fromkeys(text.argument(item) for item in arguments_of(variant) if item.shape is not None)
    return " ".join(tensors) or (f"grid {text.dim3(variant.grid)}" if variant.grid else "shapes unknown")


def parts_of(kernel: int, old: Unit | None, new: Unit | None) -> list[Part]:
    olds, news = (list(unit.samples) if unit else [] for unit in (old, new))
    parts = [Part(kernel, pooled(ones), pooled(others)) for ones, others in _alike(olds, news)]
    is_shared = old is not None and new is not None
    for samples in (olds, news):
        groups = list(grouped(samples, lambda each: _tensors(each) or _launch(each)).values())
        count = len(groups) if len(groups) > MOST_UNPAIRED else 1
        for sample in map(pooled, groups if count == 1 else [samples]):
            before, after = (sample, None) if samples is olds else (None, sample)
            parts.append(Part(kernel, before, after, is_shared, count))
    return parts


def _alike(olds: list[Sample], news: list[Sample]) -> Iterator[tuple[list[Sample], list[Sample]]]:
    """Leaves in the two lists what has no partner."""
    for ones, others in take_alike(olds, news, _tensors):
        yield from _finer(ones, others)
    if not olds or not news:
        return
    # A kernel that gained or lost an argument still does the same work if the others agree.
    names = _tensor_names(olds) & _tensor_names(news)
    yield from take_alike(olds, news, lambda each: _tensors(each, names))
    yield from take_alike(olds, news, _elements)
    # Shapes that are known on both sides, and differ, are not overruled by a grid.
    is_blind = not any(map(_tensors, olds)) or not any(map(_tensors, news))
    yield from take_alike(olds, news, lambda each: _launch(each) if is_blind or not _tensors(each) else None)
    if is_blind and _is_reconfigured(olds, news):
        shapes = [list(grouped(each, _launch).values()) for each in (olds, news)]
        if len(shapes[0]) == len(shapes[1]):
            yield from zip(*(sorted(each, key=lambda group: pooled(group).mean_ns) for each in shapes), strict=True)
            olds[:] = news[:] = []


def _finer(ones: list[Sample], others: list[Sample]) -> Iterator[tuple[list[Sample], list[Sample]]]:
    """Scalars, types and grids part equal shapes only where both runs have the same choice of them."""
    if len(ones) > 1:
        for key in (lambda each: (arguments_of(each.variant), each.variant.grid), lambda each: each.variant.arguments):
            old_groups, new_groups = grouped(ones, key), grouped(others, key)
            if old_groups.keys() == new_groups.keys():
                yield from ((group, new_groups[each]) for each, group in old_groups.items())
                return
    yield ones, others


def _is_reconfigured(olds: Sequence[Sample], news: Sequence[Sample]) -> bool:
    """Another grid alone suggests other data. With another block or other code, it suggests tuning."""
    old, new = ({(each.variant.block, each.variant.registers) for each in side} for side in (olds, news))
    is_unknown = any(all(_launch(each) == () for each in side) for side in (olds, news))
    return bool(olds and news) and (is_unknown or not old & new)


def _tensors(sample: Sample, names: set[str] | None = None) -> Hashable:
    if sample.kernel.kind in ("memcpy", "memset"):
        return None
    tensors = [item for item in arguments_of(sample.variant) if item.shape is not None]
    return tuple(item.shape for item in tensors if names is None or item.name in names) or None


def _tensor_names(samples: Sequence[Sample]) -> set[str]:
    return {item.name for each in samples for item in arguments_of(each.variant) if item.shape is not None}


def _elements(sample: Sample) -> Hashable:
    """Inductor names its tensors by position, but says how many elements it works on."""
    if sample.kernel.kind != "inductor":
        return None
    sizes = tuple(item.value for item in sample.variant.arguments or () if item.name.endswith("numel"))
    return sizes if sizes and None not in sizes else None


def _copied(sample: Sample) -> float | None:
    return sample.variant.cost.bytes if sample.kernel.kind in ("memcpy", "memset") else None


def _launch(sample: Sample) -> Hashable:
    return _copied(sample) or sample.variant.grid or ()
