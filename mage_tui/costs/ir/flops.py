"""The FLOPs of one run of an op. An op that is not named here makes the whole cost unknown."""

import re
from collections import Counter
from dataclasses import dataclass, field

from mage_tui.costs.ir.limits import Uncountable
from mage_tui.costs.ir.memory import DESCRIPTOR_OPS, POINTER_OPS
from mage_tui.costs.ir.parse import Op, Type

_ORDINARY = {"f16": "fp16", "bf16": "bf16", "f32": "fp32", "f64": "fp64"}
_TENSOR = {"f16": "fp16 tensor", "bf16": "bf16 tensor", "f64": "fp64 tensor", "i8": "int8 tensor"}
_F32_PRODUCTS = {
    "ieee": ("fp32", 1),
    "tf32": ("tf32 tensor", 1),
    "tf32x3": ("tf32 tensor", 3),
    "bf16x3": ("bf16 tensor", 3),
    "bf16x6": ("bf16 tensor", 6),
}
_SCALED = {"bf16": "bf16", "fp16": "fp16", "e4m3": "fp8", "e5m2": "fp8", "e3m2": "fp8", "e2m3": "fp8", "e2m1": "fp4"}
"""Widest first: the wider operand decides."""

_TWO = re.compile(r"math\.(fma|clampf)|tt\.clampf")
_ONE = re.compile(
    r"arith\.(add|sub|mul|div|rem|neg|maximum|minimum|maxnum|minnum)f|tt\.(precise_divf|approx_divf|precise_sqrt)"
    r"|math\.(a?(sin|cos|tan)h?|atan2|cbrt|ceil|floor|round|roundeven|trunc|erfc?|exp2?|expm1|log(2|10|1p)?|powf|r?sqrt)"
)
_FREE = re.compile(
    r"arith\.(constant|select|cmp[if]|bitcast|(add|sub|mul|and|or|xor|shl|trunc)i|(ext|trunc)f|fpto[su]i|[su]itofp"
    r"|(div|ceildiv|floordiv|rem|min|max|shr|ext)[su]i|index_cast(ui)?|convertf)"
    r"|math\.(abs[fi]|copysign|ctlz|cttz|ctpop|is(nan|inf|finite))"
    r"|tt\.(addptr|bitcast|broadcast|cat|expand_dims|fp_to_fp|gather|get_num_programs|get_program_id|histogram"
    r"|int_to_ptr|ptr_to_int|join|split|make_range|make_tensor_descriptor|mulhiui|reshape|splat|unsplat|trans"
    r"|assert|print|call|return|\w+\.return|grid_dependency_\w+)"
    r"|scf\.(for|while|if|yield|condition)|cf\.(br|cond_br|assert)|(gpu|ttg)\.barrier|llvm\.intr\.assume|ub\.poison"
    r"|proton\.\w+"
)
_FREE_FUNCTION = re.compile(r"_as_|2(float|double|half)|hiloint|fabs|copysign|nanf?$")
_PTX_FREE = re.compile(
    r"mov|cvta?|and|or|xor|not|lop3|prmt|sh[lrf]|bf[ei]|bfind|brev|clz|popc|setp?|selp|slct|abs|copysign|testp|shfl"
    r"|vote|bar|barrier|membar|fence|griddepcontrol|nanosleep|mul24|mad24|addc|subc|rem|createpolicy"
)
_PTX_ARITHMETIC = re.compile(r"add|sub|mul|fma|mad|div|neg|min|max|rcp|r?sqrt|ex2|lg2|sin|cos|tanh")


@dataclass(slots=True)
class Work:
    by_type: Counter[str] = field(default_factory=Counter)
    matmul: int = 0
    remarks: set[str] = field(default_factory=set)
    is_bound: bool = False

    def add(self, other: "Work", times: int = 1) -> None:
        for label, count in other.by_type.items():
            self.by_type[label] += count * times
        self.matmul += other.matmul * times
        self.remarks |= other.remarks
        self.is_bound |= other.is_bound


def work_of(op: Op) -> Work | None:
    """None if it does no FLOPs."""
    name = op.name
    if name == "tt.atomic_rmw":
        return _each(op.types[-1], op.keyword == "fadd")
    if name == "tt.descriptor_reduce":
        return _each(op.types[-1], op.keyword in ("add", "min", "max"))
    if name in POINTER_OPS or name in DESCRIPTOR_OPS or _FREE.fullmatch(name):
        return None
    if _ONE.fullmatch(name) or _TWO.fullmatch(name):
        return _each(op.types[-1], 2 if _TWO.fullmatch(name) else 1)
    match name:
        case "tt.dot":
            return _dot(op)
        case "tt.dot_scaled":
            return _scaled_dot(op)
        case "tt.reduce" | "tt.scan":
            source = op.types[0]
            return _repeated(op, source.size - source.size // source.shape[op.number("axis")])
        case "tt.map_elementwise":
            return _repeated(op, op.types[0].size // op.number("pack"))
        case "tt.extern_elementwise":
            return _library_call(op)
        case "tt.elementwise_inline_asm":
            return _assembly(op)
    raise Uncountable(f"It uses {name[:60]}, which cannot be counted.")


def _each(result: Type, flops: int) -> Work | None:
    if not flops or not result.is_float:
        return None
    return Work(Counter({_ORDINARY.get(result.element, "fp16"): flops * result.size}))


def _dot(op: Op) -> Work:
    left, precision = op.types[0], op.attribute("inputPrecision") or "ieee"
    label, passes = "fp8 tensor" if left.element.startswith("f8") else _TENSOR.get(left.element, ""), 1
    if left.element == "f32":
        label, passes = _F32_PRODUCTS.get(precision, ("", 1))
    if not label:
        raise Uncountable(f"It has a tl.dot of {left.element} in {precision} precision, which cannot be counted.")
    flops = 2 * op.types[-1].size * left.shape[-1] * passes
    remarks = {f"Each {precision} product counts as the {passes} that are run."} if passes > 1 else set()
    return Work(Counter({label: flops}), flops, remarks)


def _scaled_dot(op: Op) -> Work:
    formats = [op.attribute("lhs"), op.attribute("rhs")]
    if not all(name in _SCALED for name in formats):
        raise Uncountable("It has a tl.dot_scaled in a format that cannot be counted.")
    label = next(label for name, label in _SCALED.items() if name in formats)
    packed = formats[0] == "e2m1" and op.attribute("lhs_k_pack") != "false"
    flops = 2 * op.types[-1].size * op.types[0].shape[-1] * (2 if packed else 1)
    remark = "A tl.dot_scaled counts in its own format, though GPUs before Blackwell run it in 16 bits."
    return Work(Counter({f"{label} tensor": flops}), flops, {remark} if label in ("fp8", "fp4") else set())


def _repeated(op: Op, times: int) -> Work | None:
    once, branches = Work(), False
    for inner in op.inner():
        if inner.name in ("scf.for", "scf.while", "tt.call", *POINTER_OPS, *DESCRIPTOR_OPS):
            raise Uncountable(f"It uses {inner.name} inside {op.name}, which cannot be counted.")
        branches |= inner.name in ("scf.if", "cf.cond_br")
        once.add(work_of(inner) or Work())
    if not once.by_type or not times:
        return None
    work = Work(is_bound=branches)
    work.add(once, times)
    return work


def _library_call(op: Op) -> Work | None:
    symbol = op.attribute("symbol") or ""
    if not symbol.startswith(("__nv_", "__ocml_", "__triton_hip_")) or any(item.is_pointer for item in op.types):
        raise Uncountable(f"It calls {symbol[:60]}, whose work is not known.")
    return _each(op.types[-1], 0 if _FREE_FUNCTION.search(symbol) else 2 if re.search(r"_fma(?!x)", symbol) else 1)


def _assembly(op: Op) -> Work | None:
    work = Work()
    runs = -(-op.types[-1].size // op.number("packed_element"))
    code = re.sub(r"//[^\n]*|/\*.*?\*/|[{}]", " ", op.strings[0], flags=re.DOTALL)
    for statement in code.split(";"):
        words = [word for word in statement.split() if not word.startswith("@")]
        if not words or words[0].startswith("."):
            continue
        instruction, *suffixes = words[0].split(".")
        if _PTX_ARITHMETIC.fullmatch(instruction):
            for suffix in suffixes:
                if label := _ORDINARY.get(suffix.removesuffix("x2")):
                    flops = (2 if instruction in ("fma", "mad") else 1) * (2 if suffix.endswith("x2") else 1)
                    work.by_type[label] += flops * runs
                    break
        elif not _PTX_FREE.fullmatch(instruction):
            raise Uncountable(f"Its inline assembly uses {instruction[:30]}, which cannot be counted.")
    return work if work.by_type else None
