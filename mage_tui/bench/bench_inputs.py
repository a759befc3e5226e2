"""What `bench` times and what it holds the times against: the cases, the GPU and its peaks, and the versions."""

import importlib.metadata
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

from mage_tui import text
from mage_tui.analysis.roofline.placement import place
from mage_tui.devices.calibration import measured_roofs
from mage_tui.devices.choosing_gpu import GpuWatch
from mage_tui.errors import MageError, NotFound
from mage_tui.records import Cost, Device, Kernel, Roofs, Variant
from mage_tui.records.library_results import BenchRow, Direction

_DIRECTIONS: tuple[Direction, ...] = ("forward", "backward")
_ALIASES = {"attention": "flash_attention", "kvcache": "decode", "fusedmlp": "mlp"}


def share_of_roof(row: BenchRow, roofs: Roofs | None, dtype: str) -> float | None:
    """The share of peak, by the same roofline as the reports."""
    if roofs is None or row.ours.time_ns is None:
        return None
    flops = row.flops or 0
    cost = Cost(flops, row.bytes, "formula", flops_by_type=(("fp32" if dtype == "fp32" else f"{dtype} tensor", flops),))
    time_ns = row.ours.time_ns[0]
    best_ns = place(Kernel(row.op, row.op, "triton", "cupti"), Variant(cost=cost), time_ns, roofs).best_ns
    return None if best_ns is None else best_ns / time_ns


def chosen_cases(words: Sequence[str], size: str | None) -> tuple[list[tuple[str, tuple[int, ...]]], list[Direction]]:
    from mage_tui.bench.op_cases import OPS

    words = [_ALIASES.get(word.lower(), word.lower()) for word in words]
    if unknown := [word for word in words if word not in (*OPS, "all", *_DIRECTIONS)]:
        choices = ", ".join(("all", *_DIRECTIONS, *OPS))
        raise NotFound(f"There is no op '{text.printable(unknown[0])}' to time.", f"Choose from: {choices}.")
    names = [name for name in OPS if name in words or "all" in words] or list(OPS)
    directions = [each for each in _DIRECTIONS if each in words] or list(_DIRECTIONS)
    if size is None:
        return [(name, each) for name in names for each in OPS[name].sizes], directions
    sides = tuple(int(each) if re.fullmatch("[0-9]{1,12}", each) else 0 for each in re.split("[xX×]", size))
    for name in names:
        if len(sides) != len(OPS[name].small) or not all(sides):
            example = "x".join(map(str, OPS[name].sizes[0]))
            raise MageError(f"The size of {name} is {OPS[name].sides}, such as --size {example}.")
    return [(name, sides) for name in names], directions


def current_gpu() -> tuple[Device, list[str]]:
    import torch

    facts = torch.cuda.get_device_properties()
    with closing(GpuWatch(None)) as watch:
        known = watch.identify(facts.name, str(facts.uuid))
        watch.see_if_busy()
    device = replace(known, name=facts.name, sm_count=facts.multi_processor_count)
    return replace(device, measured_roofs=measured_roofs(device)), watch.warnings()


def package_versions() -> dict[str, str]:
    versions = {}
    for package in ("torch", "triton", "liger-kernel"):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
