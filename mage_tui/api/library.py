"""Checks and times the kernel library. Both load torch into this process."""

import importlib.metadata
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from mage_tui import text
from mage_tui.analysis.roofline.placement import place
from mage_tui.devices.calibration import measured_roofs
from mage_tui.devices.choosing_gpu import CardWatch
from mage_tui.devices.peaks import roofs_of
from mage_tui.errors import MageError
from mage_tui.kernels.needs import check_installed
from mage_tui.records import Cost, Device, Kernel, Roofs, Variant
from mage_tui.records.library_results import Accuracy, Bench, BenchRow, Direction

DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
_DIRECTIONS: tuple[Direction, ...] = ("forward", "backward")
_ALIASES = {"attention": "flash_attention", "kvcache": "decode", "fusedmlp": "mlp"}
INTERRUPTED = "Interrupted, so these are not all the rows."
Progress = Callable[[float], None]


def demo(progress: Progress = lambda share: None) -> tuple[str, list[Accuracy]]:
    """Where the kernels ran, and each op's errors in each dtype."""
    check_installed()
    import torch

    if not torch.cuda.is_available() and "triton" not in sys.modules:
        os.environ["TRITON_INTERPRET"] = "1"
    from mage_tui.bench.check_ops import accuracy_of
    from mage_tui.bench.op_cases import OPS
    from mage_tui.kernels.arguments import DEVICE_TYPE, IS_INTERPRETED

    results: list[Accuracy] = []
    for name in OPS:
        for dtype in reversed(DTYPES.values()):
            results.append(accuracy_of(name, getattr(torch, dtype), DEVICE_TYPE))
            progress(len(results) / len(OPS) / len(DTYPES))
    return "the CPU, under Triton's interpreter" if IS_INTERPRETED else torch.cuda.get_device_name(), results


def bench(
    words: Sequence[str] = (), *, dtype: str = "bf16", size: str | None = None, progress: Progress = lambda share: None
) -> Bench:
    """`words` are ops, `all`, `forward` or `backward`. After Ctrl-C it gives what was measured until then."""
    if dtype not in DTYPES:
        raise MageError(f"There is no dtype {dtype!r} to time. Choose from: {', '.join(DTYPES)}.")
    check_installed()
    cases, directions = _cases(words, size)
    import torch

    from mage_tui.bench.op_cases import Maker
    from mage_tui.bench.time_ops import bench_case
    from mage_tui.check.workers.device_clock import DeviceSampler, cache_filler
    from mage_tui.kernels.arguments import IS_INTERPRETED

    if IS_INTERPRETED or not torch.cuda.is_available():
        cause = "TRITON_INTERPRET is set" if IS_INTERPRETED else f"torch {torch.__version__} sees none"
        raise MageError(f"bench needs a GPU, and {cause}. `mage-tui demo` checks the ops without one.")
    device, notes = _look_at_card()
    roofs, filler, make = roofs_of(device), cache_filler(), Maker(getattr(torch, DTYPES[dtype]), "cuda")
    rows: list[BenchRow] = []
    try:
        for number, (name, sides) in enumerate(cases):
            progress(number / len(cases))
            try:
                for row in bench_case(
                    name, sides, directions, make, lambda call, first: DeviceSampler(call, filler, first)
                ):
                    rows.append(replace(row, share_of_roof=share_of_roof(row, roofs, dtype)))
            except torch.OutOfMemoryError:
                notes.append(f"{name} at {'×'.join(map(str, sides))} does not fit in the GPU's memory. Try --size.")
    except KeyboardInterrupt:
        notes.append(INTERRUPTED)
    if not rows and not notes:
        raise MageError("There is no such pass to time: `decode` has no backward pass, and `add`'s runs no kernel.")
    return Bench(device.name or "", dtype, roofs.origin if roofs else None, _versions(), tuple(rows), tuple(notes))


def share_of_roof(row: BenchRow, roofs: Roofs | None, dtype: str) -> float | None:
    """The least time that the GPU allows, over ours."""
    if roofs is None or row.ours.time_ns is None:
        return None
    flops = row.flops or 0
    cost = Cost(flops, row.bytes, "formula", flops_by_type=(("fp32" if dtype == "fp32" else f"{dtype} tensor", flops),))
    time_ns = row.ours.time_ns[0]
    best_ns = place(Kernel(row.op, row.op, "triton", "cupti"), Variant(cost=cost), time_ns, roofs).best_ns
    return None if best_ns is None else best_ns / time_ns


def _cases(words: Sequence[str], size: str | None) -> tuple[list[tuple[str, tuple[int, ...]]], list[Direction]]:
    from mage_tui.bench.op_cases import OPS

    words = [_ALIASES.get(word.lower(), word.lower()) for word in words]
    if unknown := [word for word in words if word not in (*OPS, "all", *_DIRECTIONS)]:
        choices = ", ".join(("all", *_DIRECTIONS, *OPS))
        raise MageError(f"There is no op '{text.printable(unknown[0])}' to time. Choose from: {choices}.")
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


def _look_at_card() -> tuple[Device, list[str]]:
    import torch

    facts = torch.cuda.get_device_properties()
    with closing(CardWatch(None)) as watch:
        known = watch.identify(facts.name, str(facts.uuid))
        watch.see_if_busy()
    device = replace(known, name=facts.name, sm_count=facts.multi_processor_count)
    return replace(device, measured_roofs=measured_roofs(device)), watch.warnings()


def _versions() -> dict[str, str]:
    versions = {}
    for package in ("torch", "triton", "liger-kernel"):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
