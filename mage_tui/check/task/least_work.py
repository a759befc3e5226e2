"""The least work that a task needs, by the formulas of its reference's ops, and its time at a GPU's peak."""

from collections import Counter
from typing import Any

from mage_tui.analysis.roofline.placement import place
from mage_tui.check.task.cases import Case
from mage_tui.check.task.sources import constants_in
from mage_tui.check.task.tasks import Task, evaluate
from mage_tui.costs.call_records import OpCall
from mage_tui.costs.formulas.op import op_of
from mage_tui.errors import MageError
from mage_tui.records import Cost, Kernel, Roofs, Variant
from mage_tui.verdicts import Work

TOO_SMALL = "At this size launch overhead dominates the times. Use larger inputs."
_FASTEST_UNITS = {"float64": "fp64 tensor", "float16": "fp16 tensor", "bfloat16": "bf16 tensor"}


def cost_of_case(task: Task, case: Case, calls: list[dict[str, Any]] | None) -> Cost:
    """Its bytes are those of its inputs, weights and outputs, which is what a fused kernel would move."""
    trial = case.trials[0]
    outputs = trial.outputs[: trial.plain_count]
    arrays = [*trial.inputs, *outputs]
    moved = float(sum(each.bytes for each in arrays) + case.facts["weight_bytes"])
    flops, declared_bytes = (_declared(task, case, name) for name in ("flops", "bytes"))
    if flops is not None:
        unit = _FASTEST_UNITS.get(arrays[0].dtype, "fp32")
        return Cost(flops, declared_bytes or moved, "declared", flops_by_type=((unit, flops),))
    costs = [op_of(OpCall(**each)).cost for each in calls or ()]
    unknown = next((each.note for each in costs if each.flops is None or each.bytes is None), None)
    # Ops that move no more than the outputs only clear them, for a kernel that torch does not see.
    if unknown or sum(each.bytes or 0 for each in costs) <= sum(each.bytes for each in outputs):
        reason = unknown or "the reference does not do all of it with torch's ops"
        return Cost(bytes=declared_bytes, note=f"The task's work is unknown ({reason}). A TOML task can declare flops.")
    by_type: Counter[str] = Counter()
    for each in costs:
        by_type.update(dict(each.flops_by_type))
    # An op that gathers or slices reads only part of its input.
    moved = declared_bytes or min(moved, sum(each.bytes or 0 for each in costs))
    return Cost(float(by_type.total()), moved, "formula", flops_by_type=tuple(by_type.items()))


def work_of(cost: Cost, roofs: Roofs | None) -> Work:
    if cost.source is None or roofs is None:
        return Work(cost.flops, cost.bytes, note=cost.note)
    placed = place(Kernel("task", "task", "library", "cupti"), Variant(cost=cost), 1e9, roofs)
    note = TOO_SMALL if placed.bound == "latency" else " ".join(placed.notes) or None
    return Work(cost.flops, cost.bytes, placed.best_ns, placed.roof, placed.bound, note)


def _declared(task: Task, case: Case, name: str) -> float | None:
    stated: float | str | None = getattr(task.settings, name)
    if not isinstance(stated, str):
        return stated
    known = constants_in(task.reference.text, is_python=True) | constants_in(task.inputs.text, is_python=True)
    figure = evaluate(stated, known | case.values, name)
    if not isinstance(figure, int | float) or not 0 <= figure < 1e30:
        raise MageError(f"{name} = {stated!r} gives {figure!r}, which is not a valid amount of work.")
    return float(figure)
