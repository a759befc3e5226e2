"""What comes of Triton kernels' compiled code: their costs, counted in the background, and their listings."""

import hashlib
import os
import time
from dataclasses import replace
from typing import Literal

from mage_tui.costs.call_records import TritonLaunch
from mage_tui.costs.listing import listing_of
from mage_tui.recorder.costing import Costing
from mage_tui.recorder.frames import CallMessage, KernelMessage
from mage_tui.records import Cost, Listing
from mage_tui.store.write.writer import SessionWriter

PENDING = Cost(note="Its work has not been counted yet.")
LISTING_TIME_S, LAST_LISTING_TIME_S = 0.02, 0.5
MOST_LISTED = 2000
LONGEST_FILE = 8 << 20


def code_of(definition: KernelMessage) -> str | None:
    """A tuner's configurations may share their TTIR, and differ only from the TTGIR on."""
    if definition.ttir is None:
        return None
    options = definition.warps, definition.stages, definition.ctas, definition.registers, definition.shared_bytes
    return hashlib.sha256(f"{options}{definition.ttir}".encode()).hexdigest()[:16]


def launch_of(definition: KernelMessage, call: CallMessage) -> TritonLaunch | None:
    if definition.ttir is None or call.grid is None or call.operands is None:
        return None
    return TritonLaunch(definition.ttir, call.grid, call.operands)


def with_declared(counted: Cost, call: CallMessage) -> Cost:
    """launch_metadata overrides the counts that it gives. The types of the operands still come from the count."""
    if call.flops is None and call.bytes is None:
        if call.cost_error is None:
            return counted
        failure = f"Its launch_metadata, which is given shapes but no data, failed: {call.cost_error}"
        return replace(counted, note=f"{counted.note or ''} {failure}".strip())
    cost = Cost() if counted.source not in ("exact", "sampled") else counted
    if call.flops is not None:
        scale = call.flops / cost.flops if cost.flops else None
        by_type = () if scale is None else tuple((label, flops * scale) for label, flops in cost.flops_by_type)
        matmul = None if scale is None or cost.matmul_flops is None else cost.matmul_flops * scale
        cost = replace(cost, flops=call.flops, flops_by_type=by_type, matmul_flops=matmul)
    missing = "FLOPs" if call.flops is None else "bytes" if call.bytes is None else None
    rest = f" Its {missing} are counted." if missing and cost.source else ""
    size = cost.bytes if call.bytes is None else call.bytes
    return replace(cost, bytes=size, source="declared", note=f"From its launch_metadata.{rest}")


class Code:
    def __init__(self, writer: SessionWriter) -> None:
        self._writer = writer
        self._costing = Costing()
        self._seen: set[int] = set()
        self._counting: dict[int, CallMessage] = {}
        self._unlisted: dict[int, tuple[str, KernelMessage]] = {}
        self._listed: set[str] = set()

    def expect(self, definition: KernelMessage) -> None:
        if definition.ttir is not None:
            self._costing.warm_up()

    def add(self, variant_id: int, code: str, definition: KernelMessage, call: CallMessage) -> None:
        if variant_id in self._seen:
            return
        self._seen.add(variant_id)
        self._unlisted[variant_id] = code, definition
        if launch := launch_of(definition, call):
            self._counting[variant_id] = call
            self._costing.submit(variant_id, launch)

    def keep_up(self, *, last: bool = False) -> None:
        """Stores finished costs and more listings, ranked by the totals of the writer's last commit."""
        total_ns = self._writer.total_ns
        self._list(LAST_LISTING_TIME_S if last else LISTING_TIME_S)
        for variant_id, cost in self._costing.finish(total_ns) if last else self._costing.poll(total_ns):
            self._writer.set_cost(variant_id, with_declared(cost, self._counting.pop(variant_id)))

    def _list(self, time_s: float) -> None:
        """A configuration that only a tuner ran is not worth the space."""
        deadline = time.process_time() + time_s
        for variant_id in sorted(self._unlisted, key=self._writer.total_ns, reverse=True):
            if not self._writer.total_ns(variant_id) or time.process_time() > deadline:
                return
            code, definition = self._unlisted.pop(variant_id)
            if code not in self._listed and len(self._listed) < MOST_LISTED:
                self._listed.add(code)
                self._writer.add_listings(code, _listings(definition))


def _listings(definition: KernelMessage) -> list[Listing]:
    file = None if definition.generated or definition.source is None else definition.source.file
    texts: dict[Literal["ttir", "ttgir", "ptx"], str | None] = {
        "ttir": definition.ttir,
        "ttgir": _read(definition.code_files.get("ttgir")),
        "ptx": _read(definition.code_files.get("ptx")),
    }
    return [listing_of(language, text, file) for language, text in texts.items() if text]


def _read(path: str | None) -> str | None:
    """The program may have emptied its cache since."""
    try:
        if path is None or not os.path.isfile(path) or os.path.getsize(path) > LONGEST_FILE:
            return None
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except (OSError, ValueError):
        return None
