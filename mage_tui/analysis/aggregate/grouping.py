"""Decides which variants make which row. Groups of ops are in `op_groups.py`."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from mage_tui.analysis.aggregate.op_groups import folded
from mage_tui.records import Kernel, Variant, Variants
from mage_tui.snapshot import KernelGrouping


def row_key(kernel_id: int) -> str:
    """A kernel's key, when rows are grouped by name."""
    return f"kernel {kernel_id}"


def key_of(group: KernelGrouping, kernel_id: int, variant_id: int, kernel: Kernel) -> str:
    if group == "kind":
        return f"kind {kernel.kind} {kernel.clock}"
    return row_key(kernel_id) if group == "name" else f"variant {variant_id}"


def launch_of(variant: Variant) -> Hashable:
    """Returns how a variant was launched, whichever op did it."""
    launch = variant.device, variant.grid, variant.block, variant.registers, variant.shared_bytes
    return *launch, variant.warps, variant.stages, variant.constexprs, variant.arguments, variant.code


class Groups:
    """The rows of one grouping. It can be kept between snapshots, and then looks only at variants that changed."""

    def __init__(self, group: KernelGrouping) -> None:
        self.group = group
        self.members: dict[str, tuple[int, ...]] = {}
        """The variants of each row, by its key."""
        self.siblings: dict[int, tuple[int, ...]] = {}
        """The variants of each kernel."""
        self.leaders: dict[int, int] = {}
        """Variants that differ only in their layer's index, or a Triton kernel's in their op, are shown as one.
        For each, the first of them."""
        self.namesakes: defaultdict[str, set[int]] = defaultdict(set)
        """The kernels of each name."""
        self.numbers: dict[str, int] = {}
        self.number_of_variant = self.key_ranks = np.zeros(0, np.intp)
        self.fixed: dict[str, dict[str, object]] = {}
        """For lazy rows, the fields that no launch can change. A row's entry is dropped when its variants change."""
        self._variants: Variants = {}
        self._devices: object = None
        self._leader_of_repeats: dict[Hashable, int] = {}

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
            kernel_id, kernel, variant = variants[variant_id]
            if variant_id not in self.leaders:
                self.leaders[variant_id] = self._leader(kernel_id, variant_id, kernel, variant)
            self.fixed.pop(key := key_of(self.group, kernel_id, self.leaders[variant_id], kernel), None)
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

    def _leader(self, kernel_id: int, variant_id: int, kernel: Kernel, variant: Variant) -> int:
        if kernel.kind in ("triton", "inductor"):
            # It tells its own shapes. Those of one launch that no survey saw differ in their declared costs.
            launch = kernel_id, launch_of(variant)
            if variant.op is None and self._leader_of_repeats.setdefault((launch, None), variant_id) != variant_id:
                return variant_id
            return self._leader_of_repeats.setdefault(launch, variant_id)
        if (op := variant.op) is None or op.layer is None or (layer := folded(op.layer)) == op.layer:
            return variant_id
        size = variant.cost.bytes if kernel.kind in ("memcpy", "memset") else None
        place = layer, op.phase, op.backward, op.file, op.line, op.user_file, op.user_line
        key = kernel_id, launch_of(variant), size, op.name, op.arguments, place
        return self._leader_of_repeats.setdefault(key, variant_id)
