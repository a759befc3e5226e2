"""Decides which variants make which row. A new way to group rows starts in `key_of`."""

from collections import defaultdict

import numpy as np

from mage_tui.records import Kernel, Variants
from mage_tui.snapshot import Grouping


def row_key(kernel_id: int) -> str:
    """A kernel's key, when rows are grouped by name."""
    return f"kernel {kernel_id}"


def key_of(group: Grouping, kernel_id: int, variant_id: int, kernel: Kernel) -> str:
    if group == "kind":
        return f"kind {kernel.kind} {kernel.clock}"
    return row_key(kernel_id) if group == "name" else f"variant {variant_id}"


class Groups:
    """The rows of one grouping. It can be kept between snapshots, and then looks only at variants that changed."""

    def __init__(self, group: Grouping) -> None:
        self.group = group
        self.members: dict[str, tuple[int, ...]] = {}
        """The variants of each row, by its key."""
        self.siblings: dict[int, tuple[int, ...]] = {}
        """The variants of each kernel."""
        self.namesakes: defaultdict[str, set[int]] = defaultdict(set)
        """The kernels of each name."""
        self.numbers: dict[str, int] = {}
        self.number_of_variant = self.key_ranks = np.zeros(0, np.intp)
        self.fixed: dict[str, dict[str, object]] = {}
        """For lazy rows, the fields that no launch can change. A row's entry is dropped when its variants change."""
        self._variants: Variants = {}
        self._devices: object = None

    def catch_up(self, variants: Variants, devices: object) -> None:
        """`variants` must be those of the last call, or a copy with more variants and with other costs."""
        if devices != self._devices:
            self._devices, self.fixed = devices, {}
        if variants is self._variants:
            return
        count, numbers = len(self.numbers), np.zeros(max(variants, default=0) + 1, np.intp)
        numbers[: len(self.number_of_variant)] = self.number_of_variant
        members, siblings = defaultdict(list), defaultdict(list)
        for variant_id in [each for each, known in variants.items() if self._variants.get(each) is not known]:
            kernel_id, kernel, _ = variants[variant_id]
            self.fixed.pop(key := key_of(self.group, kernel_id, variant_id, kernel), None)
            if variant_id not in self._variants:
                numbers[variant_id] = self.numbers.setdefault(key, len(self.numbers))
                members[key].append(variant_id)
                siblings[kernel_id].append(variant_id)
                if len(alike := self.namesakes[kernel.name]) == 1:
                    self.fixed.pop(row_key(*alike), None)
                alike.add(kernel_id)
        self.members.update((key, (*self.members.get(key, ()), *more)) for key, more in members.items())
        self.siblings.update((key, (*self.siblings.get(key, ()), *more)) for key, more in siblings.items())
        self._variants, self.number_of_variant = variants, numbers
        if len(self.numbers) > count:
            self.key_ranks = np.argsort(np.argsort(list(self.numbers)))
