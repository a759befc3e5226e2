"""A snapshot as CSV, with the JSON report's names and units. Unknown is an empty cell."""

import csv
import io

from mage_tui import text
from mage_tui.records import Dim3
from mage_tui.report.as_json import figures
from mage_tui.report.columns import caller
from mage_tui.snapshot import Row, Snapshot

_HEADER = (
    *("name", "label", "kind", "calls", "autotune_calls", "share"),
    *("total_us", "median_us", "p99_us", "min_us", "max_us", "autotune_us", "clock"),
    *("flops", "bytes", "bound", "cost_source"),
    *("variants", "grid", "block", "registers", "shared_bytes", "full_name"),
    *("bytes_per_s", "flops_per_s", "intensity", "best_us", "roof", "roof_share", "win_back_us", "predicted_for"),
    *("flops_by_type", "matmul_flops", "requested_bytes", "strided_argument", "strided_used_share"),
    *("occupancy", "occupancy_limiter", "blocks_per_sm", "waves", "op", "caller", "cost_note", "roof_note"),
    *("layer", "is_extended", "is_sampled"),
)


def render_csv(snapshot: Snapshot) -> str:
    """A launch setting, occupancy, op or layer that differs between a row's calls is left empty."""
    output = io.StringIO()
    writer = csv.DictWriter(output, _HEADER, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    card = snapshot.prediction and snapshot.prediction.card
    writer.writerows(_record(row) | {"predicted_for": card} for row in snapshot.rows)
    return output.getvalue().removesuffix("\n")


def _record(row: Row) -> dict[str, object]:
    launch = {
        "grid": _dimensions(row.grid),
        "block": _dimensions(row.block),
        "registers": row.registers,
        "shared_bytes": row.shared_bytes,
    }
    occupancy = None if "occupancy" in row.mixed else row.occupancy
    op, strided = None if "op" in row.mixed else row.op, row.cost.strided
    return {
        "name": _inert(row.name),
        "label": _inert(row.label),
        "full_name": _inert(row.full_name),
        "kind": row.kind,
        "variants": row.variant_count,
        **figures(row),
        **{field: value for field, value in launch.items() if field not in row.mixed},
        "flops_by_type": _inert(";".join(f"{label}={flops:.15g}" for label, flops in row.cost.flops_by_type)),
        "strided_argument": strided and _inert(strided.argument),
        "strided_used_share": strided and strided.used_share,
        "occupancy": occupancy and occupancy.share,
        "occupancy_limiter": occupancy and occupancy.limiter,
        "blocks_per_sm": occupancy and occupancy.blocks_per_sm,
        "waves": occupancy and occupancy.waves,
        "op": op and _inert(op.name),
        "caller": None if op is None or "caller" in row.mixed else _inert(caller(row) or ""),
        "layer": None if "layer" in row.mixed else _inert(row.layer or ""),
        "is_extended": None if row.op is None else str(row.is_extended).lower(),
        "is_sampled": str(row.is_sampled).lower(),
        "cost_note": _inert(row.cost.note or ""),
        "roof_note": _inert(row.roof_note or ""),
    }


def _dimensions(dimensions: Dim3 | None) -> str | None:
    return None if dimensions is None else "x".join(map(str, dimensions))


def _inert(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    cell = text.printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
