"""Turns a launch into what the recorder would have of it, with no GPU."""

import functools
import inspect

import torch
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.compiler.compiler import make_backend

from mage_tui.costs.call_records import Operand, TritonLaunch

DTYPES = {
    torch.float64: "fp64",
    torch.float32: "fp32",
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.float8_e5m2: "fp8e5",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int8: "i8",
    torch.uint8: "u8",
}


@functools.cache
def ttir_of(kernel, signature, constexprs, capability):
    target = GPUTarget("cuda", capability, 32)
    backend, context = make_backend(target), ir.context()
    options = backend.parse_options({})
    ir.load_dialects(context)
    backend.load_dialects(context)
    aligned = {(index,): [["tt.divisibility", 16]] for index, (_, kind) in enumerate(signature) if kind[0] == "*"}
    source = ASTSource(kernel, dict(signature), dict(constexprs), aligned)
    first = [target] if "target" in inspect.signature(source.make_ir).parameters else []
    module = source.make_ir(
        *first, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
    )
    last = [capability] if "capability" in inspect.signature(backend.make_ttir).parameters else []
    return str(backend.make_ttir(module, {}, options, *last))


def compiled(launch, capability=90, varying=()):
    signature, constexprs, operands, storages = {}, {}, [], {}
    for parameter, value in zip(launch.kernel.params, launch.args, strict=True):
        name = parameter.name
        if parameter.is_constexpr:
            signature[name], constexprs[name] = "constexpr", value
        elif isinstance(value, torch.Tensor):
            signature[name] = f"*{DTYPES[value.dtype]}"
            offset = value.storage_offset() * value.element_size()
            first, first_offset = storages.setdefault(value.untyped_storage()._cdata, (name, offset))
            shares = None if first == name else (first, offset - first_offset)
            operands.append(Operand(name, shape=tuple(value.shape), strides=value.stride(), shares=shares))
        elif hasattr(value, "block_shape"):
            signature[name] = f"tensordesc<{DTYPES[value.base.dtype]}{value.block_shape}>"
            operands.append(Operand(name, shape=tuple(value.shape), strides=tuple(value.strides), is_descriptor=True))
        else:
            signature[name] = "fp32" if isinstance(value, float) else "i32" if abs(value) < 2**31 else "i64"
            operands.append(Operand(name, None if name in varying else value))
    ttir = ttir_of(launch.kernel, tuple(signature.items()), tuple(constexprs.items()), capability)
    return TritonLaunch(ttir, (*launch.grid, 1, 1)[:3], tuple(operands))
