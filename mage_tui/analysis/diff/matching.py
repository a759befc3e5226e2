"""Tells which kernel of one run is which of the other."""

import os
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from mage_tui.analysis.diff.samples import Sample
from mage_tui.analysis.launches.arrays import grouped
from mage_tui.records import Kernel

Item = TypeVar("Item")
Key = Callable[[Item], Hashable]
"""None for an item of which the key can say nothing."""

MOST_NAMESAKES = 4
_NUMBER = re.compile(r"(?:_\d+)+$")


@dataclass(frozen=True, eq=False)
class Unit:
    """A kernel as its user thinks of it, with its variants, most GPU time first."""

    samples: Sequence[Sample]

    @property
    def kernel(self) -> Kernel:
        """A graph's replay may have lost the source that the same kernel has elsewhere."""
        return next((each.kernel for each in self.samples if each.kernel.source), self.samples[0].kernel)


def take_alike(
    old: list[Item], new: list[Item], key: Key[Item], *, as_many: bool = False
) -> list[tuple[list[Item], list[Item]]]:
    """Removes from both lists the groups whose key is in both; with `as_many`, only groups of equal size."""
    if not old or not new:
        return []
    olds, news = grouped(old, key), grouped(new, key)
    shared = [each for each in olds if each is not None and each in news]
    alike = [(olds[each], news[each]) for each in shared if not as_many or len(olds[each]) == len(news[each])]
    taken = {id(item) for pair in alike for group in pair for item in group}
    old[:], new[:] = ([item for item in items if id(item) not in taken] for items in (old, new))
    return alike


def match_kernels(old: Sequence[Sample], new: Sequence[Sample]) -> list[tuple[Unit | None, Unit | None]]:
    olds, news = _units(old), _units(new)
    pairs: list[tuple[Unit | None, Unit | None]] = []
    for key, as_many in _PASSES:
        for old_units, new_units in take_alike(olds, news, key, as_many=as_many):
            # Identical kernels are told apart by the order in which they run.
            pairs += zip(old_units, new_units, strict=False)
            olds += old_units[len(new_units) :]
            news += new_units[len(old_units) :]
    return [*pairs, *((each, None) for each in olds), *((None, each) for each in news)]


def plain_source(kernel: Kernel) -> str | None:
    """Returns the source without Inductor's name for it, whose number only counts the kernels generated before."""
    if kernel.source is None:
        return None
    return kernel.source.text.replace(kernel.full_name, "triton_") if kernel.kind == "inductor" else kernel.source.text


def _units(samples: Sequence[Sample]) -> list[Unit]:
    units: list[Unit] = []
    for namesakes in grouped(samples, lambda each: each.kernel.full_name).values():
        by_origin = grouped(namesakes, lambda each: _origin(each.kernel))
        for group in by_origin.values() if len(by_origin.keys() - {None}) > 1 else [namesakes]:
            units += (Unit(sorted(each, key=lambda sample: -sample.total_ns)) for each in _apart(group))
    return sorted(units, key=lambda unit: (unit.samples[0].span or (-1,))[0])


def _apart(namesakes: list[Sample]) -> Iterable[list[Sample]]:
    """Splits Inductor's same-named kernels by grid, lacking source. Many grids mean one kernel with dynamic shapes."""
    if any(each.kernel.kind != "inductor" or each.kernel.source for each in namesakes):
        return [namesakes]
    by_grid = grouped(namesakes, lambda each: each.variant.grid)
    return by_grid.values() if len(by_grid) <= MOST_NAMESAKES else [namesakes]


def _origin(kernel: Kernel) -> str | None:
    """What parts two kernels of one name. Inductor numbers each graph's kernels from 0."""
    if kernel.source is None:
        return None
    return kernel.source.text if kernel.kind == "inductor" else os.path.basename(kernel.source.file)


def _stem(unit: Unit) -> str:
    kernel = unit.kernel
    return _NUMBER.sub("", kernel.full_name) if kernel.kind == "inductor" else kernel.full_name


def _tensors(unit: Unit) -> Hashable:
    known = [each.variant.arguments for each in unit.samples if each.variant.arguments]
    return frozenset(tuple(item.shape for item in each if item.shape is not None) for each in known) or None


def _grids(unit: Unit) -> Hashable:
    return frozenset(each.variant.grid for each in unit.samples)


def _source(unit: Unit) -> Hashable:
    return plain_source(unit.kernel)


def _name(unit: Unit) -> Hashable:
    return unit.kernel.full_name


def _all_of(*keys: Key[Unit], generated: bool) -> Key[Unit]:
    def key(unit: Unit) -> Hashable:
        if (unit.kernel.kind == "inductor") != generated:
            return None
        parts = tuple(each(unit) for each in keys)
        return None if None in parts else parts

    return key


_PASSES: tuple[tuple[Key[Unit], bool], ...] = (
    (_all_of(_name, lambda unit: _origin(unit.kernel), generated=False), False),
    (_all_of(_name, generated=False), False),
    # Profilers spell one C++ name in different ways.
    (_all_of(lambda unit: unit.kernel.name, _grids, generated=False), True),
    (_all_of(_stem, _source, _tensors, generated=True), False),
    (_all_of(_source, _tensors, generated=True), False),
    (_all_of(_stem, _source, generated=True), False),
    (_all_of(_stem, _tensors, generated=True), False),
    (_all_of(_stem, _grids, generated=True), False),
    (_all_of(_stem, generated=True), True),
    (_all_of(_name, generated=True), False),
)
"""The surest first. With each key, whether it needs as many kernels on both sides."""
