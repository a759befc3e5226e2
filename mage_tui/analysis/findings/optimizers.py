"""Advice about the optimizer's step: how to fuse it, and embedding tables that it need not update whole."""

import math
import re
from collections.abc import Iterator

from mage_tui import text
from mage_tui.analysis.findings.op_times import is_backward, place_of_parts, plain_name, shapes_of, total_ns, totals
from mage_tui.analysis.findings.scope import Scope
from mage_tui.snapshot import Finding

WITH_FUSED_KERNELS = ("Adam", "AdamW", "SGD")
MOST_USED_SHARE = 0.1
"""Of the tables' rows in a step. A sparse update costs several times as much for each row."""
LEAST_TABLE_SHARE = 0.5
"""Of the parameters."""

_OPTIMIZER = re.compile(r"Optimizer\.step#(\w+)\.step")
_FUSED = re.compile(r"fused_(?:adam|sgd|adagrad)")
_LOOKUP = re.compile(r"_?embedding(?:_bag)?(?:_forward_only)?")


def has_fused_optimizer(scope: Scope) -> bool:
    return any(_FUSED.match(kernel.name) and scope.kernel_times[key] for key, kernel in scope.trace.kernels.items())


def optimizer_names(scope: Scope) -> set[str]:
    return {match[1] for name in scope.trace.range_names.values() if (match := _OPTIMIZER.fullmatch(name))}


def fusing_advice(scope: Scope) -> str:
    if has_fused_optimizer(scope) or not optimizer_names(scope).issubset(WITH_FUSED_KERNELS):
        return "Put torch.compile around that update, so that each tensor is read and written once."
    return "Create the optimizer with fused=True, or put torch.compile around its step."


def dense_embeddings(scope: Scope) -> Iterator[Finding]:
    """Finds tables of which a step looks up few rows, though backward and the optimizer go through all of them."""
    forward = [part for part in scope.op_times if not is_backward(part.op) and len(shapes_of(part.op)) >= 2]
    lookups = [part for part in forward if _LOOKUP.fullmatch(plain_name(part.op)) and len(shapes_of(part.op)[0]) == 2]
    gradients = [part for part in scope.op_times if is_backward(part.op) and "embedding" in part.op.name]
    if not (scope.steps and scope.roofs and lookups and gradients):
        return
    products = (part for part in forward if part.op.cost.matmul_flops and len(shapes_of(part.op)[-1]) != 3)
    weights = {(part.op.layer, part.op.line, shapes_of(part.op)[-1]) for part in products}
    # A table that is also the output layer has a dense gradient anyway.
    tied = {tuple(sorted(shape)) for _, _, shape in weights}
    lookups = [part for part in lookups if tuple(sorted(shapes_of(part.op)[0])) not in tied]
    tables = {(part.op.layer, part.op.line, shapes_of(part.op)[0]) for part in lookups}
    rows, values = sum(shape[0] for _, _, shape in tables), sum(math.prod(shape) for _, _, shape in tables)
    # An op may launch several kernels.
    kernel_calls = totals(((part.op, part.kernel_id), part.calls) for part in lookups)
    op_calls = {op: calls for (op, _), calls in reversed(kernel_calls.items())}
    used_rows = sum(calls * math.prod(shapes_of(op)[1]) for op, calls in op_calls.items()) / scope.steps.count
    table_share = values / max(values + sum(math.prod(shape) for _, _, shape in weights), 1)
    if not rows or used_rows > MOST_USED_SHARE * rows or table_share < LEAST_TABLE_SHARE:
        return
    # A dense gradient is cleared first, which even in 16 bits takes this long.
    clearing_ns = total_ns(part for part in gradients if part.kernel.name.startswith(("fill", "Memset")))
    if clearing_ns < scope.steps.count * values / scope.roofs.dram_bytes_per_s * 1e9:
        return
    updates = [part for part in scope.op_times if part.op.phase == "optimizer"]
    time_ns = clearing_ns + table_share * total_ns(updates)
    if not scope.matters(saved_ns := time_ns * (1 - used_rows / rows)):
        return
    place = place_of_parts(lookups)
    evidence = (
        f"A step looks up at most {text.count(round(used_rows))} of {text.count(rows)} rows, but clears a gradient "
        f"for every row and updates them all. That takes {scope.gpu_time(time_ns)}.{place.sentence('The lookup is in')}"
    )
    advice = (
        "Create the tables with sparse=True, and give them an optimizer that takes sparse gradients: "
        "torch.optim.SparseAdam, Adagrad or SGD. Rows that a step does not use then get no momentum or weight decay."
    )
    kernel_id = next(iter(totals((part.kernel_id, part.time_ns) for part in updates or gradients)))
    title = "Dense gradients of embedding tables"
    yield scope.finding("dense-embedding", title, evidence, advice, saved_ns, kernel_id, place.line)
