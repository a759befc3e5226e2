"""Labels that tell the variants of one kernel apart."""

import os
from collections.abc import Sequence

from mage_tui import text
from mage_tui.analysis.aggregate.op_groups import folded
from mage_tui.records import Kernel, Op, Variant

NOT_SURVEYED = "not surveyed"


def _traits(kernel: Kernel, variant: Variant) -> dict[str, str]:
    """What could tell a variant from its siblings, most telling first."""
    arguments = variant.arguments or ()
    traits = _op_traits(variant.op) if variant.op else {}
    if variant.likely_ops and not variant.op:
        traits["op"] = NOT_SURVEYED
    traits |= {f"tensor {item.name}": text.argument(item) for item in arguments if item.shape is not None}
    traits |= {f"constexpr {name}": f"{name}={value}" for name, value in variant.constexprs}
    if kernel.kind in ("memcpy", "memset") and variant.cost.bytes is not None:
        traits["bytes"] = text.size(variant.cost.bytes)
    settings = {"warps": variant.warps, "stages": variant.stages, "gpu": variant.device}
    traits |= {name: f"{name}={value}" for name, value in settings.items() if value is not None}
    traits |= {
        f"scalar {item.name}": f"{item.name}={item.value or 'varies'}" for item in arguments if item.shape is None
    }
    traits |= {
        name: f"{name} {text.dim3(sides)}"
        for name, sides in (("grid", variant.grid), ("block", variant.block))
        if sides
    }
    if variant.shared_bytes is not None:
        traits["shared"] = f"shared {text.capacity(variant.shared_bytes)}"
    return traits


def _op_traits(op: Op) -> dict[str, str]:
    traits = {"op": op.name}
    traits |= {f"op tensor {item.name}": text.argument(item) for item in op.arguments if item.shape is not None}
    traits |= {f"op scalar {item.name}": f"{item.name}={item.value}" for item in op.arguments if item.value is not None}
    line = op.file and f"{os.path.basename(op.file)}:{op.line or text.UNKNOWN}"
    layer = folded(op.layer) if op.layer else op.module
    places = {"layer": layer, "phase": op.phase, "line": line, "backward": op.backward}
    places["user line"] = text.source_line(op.user_file, op.user_line)
    return traits | {f"op {name}": value for name, value in places.items() if value}


def variant_labels(kernel: Kernel, variants: Sequence[Variant]) -> list[str]:
    """Uses only the traits that tell apart some variants which the traits before them do not."""
    traits = [_traits(kernel, variant) for variant in variants]
    labels: list[tuple[str, ...]] = [() for _ in variants]
    for name in dict.fromkeys(name for each in sorted(traits, key=len, reverse=True) for name in each):
        longer = [(*label, each.get(name, "")) for label, each in zip(labels, traits, strict=True)]
        if len(set(longer)) > len(set(labels)):
            labels = longer
    return [" ".join(filter(None, label)) or ("shapes unknown" if label else "") for label in labels]
