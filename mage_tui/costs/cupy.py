"""The cost of CuPy's elementwise kernels, whose names have their operands' types and whose grids have their size."""

import math
import re

from mage_tui.records import Cost, Kernel, Variant

_ARRAY = r"bool|(?:u?int|b?float|complex)\d+"
_SCALAR = r"u?int|b?float|complex"
"""A scalar's type is written without its width."""
_UFUNC = re.compile(rf"cupyx?_(\w+?)__((?:(?:{_ARRAY}|{_SCALAR})_)*(?:{_ARRAY}))")
_REDUCTION = re.compile(
    r"cupy_(cub_)?(nan)?(sum|prod|mean|var|min|max|argmin|argmax|all|any|count_non_?zero)(_(with_dtype|core|pass\d)\w*)?"
)
_MOVES = ("copy", "copy_where", "where", "arange", "real", "imag")
_UNITS = {"float64": "fp64", "float32": "fp32", "float16": "fp32", "bfloat16": "fp32"}
"""CuPy widens 16-bit operands."""

NOTE = "From its name and grid: one thread for each element. A broadcast or repeated operand moves less."
REDUCTION = Cost(note="A CuPy reduction is one pass over its input, whose size its name and grid do not show.")


def cost_from_name(kernel: Kernel, variant: Variant) -> Cost | None:
    """Returns an upper bound for a ufunc, only a note for a reduction, and None for any other kernel."""
    match = _UFUNC.fullmatch(kernel.full_name)
    if match is None or variant.grid is None or variant.block is None:
        return REDUCTION if _REDUCTION.fullmatch(kernel.full_name) else None
    elements = float(math.prod(variant.grid) * math.prod(variant.block))
    arrays = [each for each in match[2].split("_") if re.fullmatch(_ARRAY, each)]
    moved = elements * sum(int(re.sub(r"\D", "", each) or 8) // 8 for each in arrays)
    if any(each.startswith("complex") for each in arrays):
        return Cost(None, moved, "upper_bound", NOTE)
    unit = next((unit for dtype, unit in _UNITS.items() if dtype in arrays), None)
    by_type = ((unit, elements),) if unit and match[1] not in _MOVES else ()
    return Cost(elements if by_type else 0.0, moved, "upper_bound", NOTE, by_type, matmul_flops=0.0)
