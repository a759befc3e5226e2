"""Reads the CSV of Nsight Compute: its raw page, or its details page."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mage_tui import text
from mage_tui.analysis.aggregate.counter_means import mean_counters, measured_cost
from mage_tui.analysis.launches.arrays import LAUNCH, NO_STREAM
from mage_tui.analysis.names.short_names import kind_of, short_name
from mage_tui.analysis.names.symbols import demangle
from mage_tui.errors import InvalidFile
from mage_tui.importers.common.session_builder import measured_so_far, use_device
from mage_tui.importers.ncu.ncu_metrics import DURATION, GPU_NAME, Shape, counters_of, device_of, shape_of
from mage_tui.importers.ncu.ncu_pages import Numbers, Page, Result, delimiter_of_header, encoding_of, is_scaled
from mage_tui.records import Counters, Device, Dim3, Kernel, Variant
from mage_tui.store.write.writer import SessionWriter

LONGEST_NS = 10**13
ROUNDED = "ncu wrote these metrics in scaled units, so they are rounded. `--print-units base` gives full precision."
ROUNDING = 0.005
CUT_OFF = "The last launch has fewer metrics than the others, so the file may be cut off, and lack later launches."
FLAT_SHAPES = "This version of ncu gives only the sizes of grids and blocks, so they are shown in one dimension."
NO_GPU_NAME = "ncu's details page does not name the GPU, so its peaks are unknown. The raw page and the .ncu-rep do."


_METRIC_TITLES = re.compile(r'(?![{\[])(?>[^\n]{0,300}?\w__[\w.]+"?[,;\t]){3}')
"""A raw page's header is longer than a file's head, and a spreadsheet may have put the metrics first."""


class Measured(NamedTuple):
    """One launch."""

    full_name: str
    shape: Shape
    counters: Counters
    gpu: tuple[str, Device]
    """With ncu's own name for it."""
    pid: int
    stream: int


class Profile(NamedTuple):
    launches: list[Measured]
    program: str | None
    notes: list[str]
    name: str
    device_ids: dict[tuple[str, Device], int]
    """The session's id for each of its GPUs, once it is written."""


def recognises(head: bytes) -> bool:
    """A program's output may fill the whole head, but ncu's first words come when it starts CUDA."""
    start = head.decode(encoding_of(head), errors="replace")
    if _METRIC_TITLES.match(start):
        return True
    return any(map(delimiter_of_header, start.splitlines())) or "==PROF== Connected to process" in start


def read(path: Path, writer: SessionWriter, progress: Callable[[float], None]) -> None:
    write(parse(path, str(path), progress), writer)


def parse(path: Path, name: str, progress: Callable[[float], None]) -> Profile:
    """`name` is what messages call the file."""
    numbers = Numbers(name)
    results = Page(path, name, numbers).results(lambda share: progress(0.7 * share))
    launches: list[Measured] = []
    for done, result in enumerate(results):
        launches += filter(None, [_measured(result, numbers, name)])
        progress(0.7 + 0.3 * done / len(results))
    if not launches:
        raise InvalidFile(
            f"{name} has no durations.", f"Profile with the section SpeedOfLight, or add {DURATION} to ncu's --metrics."
        )
    first, untimed = results[0], len(results) - len(launches)
    notes = {
        ROUNDED: any(is_scaled(unit) for _, unit, _ in first.cells.values()),
        FLAT_SHAPES: "launch__grid_size" in first.cells
        and not {"grid size", "launch__grid_dim_x"} & {*first.facts, *first.cells},
        CUT_OFF: _seems_cut_off(results),
        f"ncu has no duration for {untimed:,} of its {len(results):,} launches, which are left out.": untimed > 0,
    }
    told = [note for note, holds in notes.items() if holds]
    return Profile(launches, first.facts.get("process name"), told, Path(name).name, {})


def _seems_cut_off(results: Sequence[Result]) -> bool:
    """A details page that ends with a whole line shows it only by its last launch's few metrics."""
    return len(results) > 1 and len(results[-1].cells) < min(len(each.cells) for each in results[:-1])


def _is_same(one: Profile, other: Profile) -> bool:
    """Tells whether two files hold one profile. ncu's pages and report spell names and round differently."""
    slack = ROUNDING if ROUNDED in (*one.notes, *other.notes) else 0
    return len(one.launches) == len(other.launches) and all(
        (this.pid, this.shape.grid, this.shape.block) == (that.pid, that.shape.grid, that.shape.block)
        and math.isclose(this.counters.duration_ns, that.counters.duration_ns, rel_tol=slack)
        for this, that in zip(one.launches, other.launches, strict=True)
    )


def write(profile: Profile, writer: SessionWriter) -> None:
    earlier = measured_so_far(writer)
    if original := next((each for each in earlier if _is_same(each, profile)), None):
        writer.add_note(text.printable(f"{profile.name} is left out: it is a copy of {original.name}."))
        return
    # With no UUID to go by, a GPU of the same number and description in another file is taken for the same one.
    known, gpu_ids = {key: gpu for each in earlier for key, gpu in each.device_ids.items()}, profile.device_ids
    for key in dict.fromkeys(each.gpu for each in profile.launches):
        gpu_ids[key] = known[key] if key in known else _device_id(writer, key[1])
    earlier.append(profile)
    alike: defaultdict[tuple[str, int, Shape], list[int]] = defaultdict(list)
    for position, each in enumerate(profile.launches):
        alike[each.full_name, gpu_ids[each.gpu], each.shape].append(position)
    launches = np.zeros(len(profile.launches), LAUNCH)
    for (full_name, gpu, shape), positions in alike.items():
        counters = mean_counters([(profile.launches[each].counters, 1) for each in positions])
        variant = Variant(gpu, *shape, cost=measured_cost(counters), counters=counters)
        kernel = Kernel(short_name(full_name), full_name, kind_of(full_name), "ncu")
        launches["variant"][positions] = writer.add_variant(kernel, variant)
    launches["duration"] = [round(each.counters.duration_ns) for each in profile.launches]
    launches["pid"] = [each.pid for each in profile.launches]
    launches["stream"] = [each.stream for each in profile.launches]
    # ncu tells their order and nothing of when they ran.
    launches["start"] = (writer.last_end_ns or 0) + np.cumsum(launches["duration"]) - launches["duration"]
    writer.add_launches(launches)
    writer.update(clock="ncu")
    # ncu names only the executable, which is the same for every Python program.
    writer.describe(command=f"{profile.name} ({profile.program})" if profile.program else profile.name)
    is_nameless = any(writer.devices[each].name is None for each in gpu_ids.values())
    for note in [*profile.notes, *[NO_GPU_NAME] * is_nameless]:
        writer.add_note(note)
    writer.commit()


def _measured(result: Result, numbers: Numbers, name: str) -> Measured | None:
    facts, cells = result.facts, dict(result.cells)
    gpu_name = cells.pop(GPU_NAME, (None,))[0]
    values = {metric: numbers.value(value, unit, metric, line) for metric, (value, unit, line) in cells.items()}
    metrics = {metric: value for metric, value in values.items() if value is not None}
    if DURATION not in metrics:
        return None
    if metrics[DURATION] > LONGEST_NS:
        raise InvalidFile(
            f"{name}, line {result.line:,}: no kernel takes {' '.join(cells[DURATION][:2])}.", "Export it again."
        )
    capability = re.fullmatch(r"([0-9]{1,2})(?:[.,]([0-9]))?", facts.get("cc", ""))
    gpu = device_of(metrics, gpu_name, (int(capability[1]), int(capability[2] or 0)) if capability else None)
    return Measured(
        full_name=demangle(facts.get("kernel name", "")),
        shape=shape_of(metrics, _sides(facts.get("grid size", "")), _sides(facts.get("block size", ""))),
        counters=counters_of(metrics, gpu.compute_capability),
        gpu=(facts.get("device") or str(metrics.get("device__attribute_device_index")), gpu),
        pid=_id(facts["process id"], 0),
        stream=_id(facts.get("stream", ""), NO_STREAM),
    )


def _sides(cell: str) -> Dim3 | None:
    found = re.fullmatch(r"\(?([0-9]{1,10}), *([0-9]{1,10}), *([0-9]{1,10})\)?", cell)
    return (int(found[1]), int(found[2]), int(found[3])) if found else None


def _id(cell: str, unknown: int) -> int:
    return int(cell) if re.fullmatch("[0-9]{1,9}", cell) else unknown


def _device_id(writer: SessionWriter, gpu: Device) -> int:
    """ncu gives no UUID, so a GPU that NVML saw is known to be this one only if there is no other of its name."""
    namesakes: Sequence[Device] = [each for each in writer.devices.values() if each.uuid and each.name == gpu.name]
    if len(namesakes) == 1 and namesakes[0].sm_count in (None, gpu.sm_count) and not namesakes[0].used:
        return use_device(writer, gpu, namesakes[0].id)
    return use_device(writer, replace(gpu, driver=namesakes[0].driver) if namesakes else gpu)
