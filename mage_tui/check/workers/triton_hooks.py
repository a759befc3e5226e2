"""The workers' patches to Triton's compiler and interpreter."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np


@functools.cache
def patch_triton(released: Callable[[], AbstractContextManager[None]]) -> None:
    """Makes it compile inside `released`, and stop as soon as it knows that a kernel's shared memory will not fit."""
    triton: Any = sys.modules["triton"]
    compile_kernel = triton.compiler.compile

    def compile_released(*arguments: Any, **keywords: Any) -> Any:
        with released():
            return compile_kernel(*arguments, **keywords)

    triton.compile = triton.compiler.compile = compile_released
    for backend in triton.backends.backends.values():
        backend.compiler.add_stages = _with_limit(backend.compiler.add_stages)


def _with_limit(add_stages: Callable[..., None]) -> Callable[..., None]:
    def add_limited_stages(backend: Any, stages: dict[str, Any], *rest: Any, **keywords: Any) -> None:
        add_stages(backend, stages, *rest, **keywords)
        stages.update({name: functools.partial(_run_stage, stage) for name, stage in stages.items()})

    return add_limited_stages


def _run_stage(stage: Callable[..., Any], module: Any, metadata: dict[str, Any]) -> Any:
    """Triton itself finds out only at the launch, after the assembler, which is slowest on just these kernels."""
    if (needed := metadata.get("shared") or 0) and needed > _most_shared_bytes():
        raise sys.modules["triton"].runtime.errors.OutOfResources(needed, _most_shared_bytes(), "shared memory")
    return stage(module, metadata)


@functools.cache
def _most_shared_bytes() -> int:
    driver = sys.modules["triton"].runtime.driver.active
    return int(driver.utils.get_device_properties(driver.get_current_device())["max_shared_mem"])


def round_interpreted_tf32() -> None:
    """Makes a default `tl.dot` on float32 lose as much under Triton's interpreter as it does on a GPU."""
    builder = getattr(sys.modules.get("triton.runtime.interpreter"), "InterpreterBuilder", None)
    if builder is None or hasattr(builder, "rounds_tf32"):
        return
    exact_dot = builder.create_dot

    def truncated(operand: Any) -> Any:
        if operand.data.dtype != np.float32:
            return operand
        return type(operand)((np.array(operand.data).view(np.int32) & ~0x1FFF).view(np.float32), operand.dtype)

    def create_dot(self: Any, a: Any, b: Any, sums: Any, precision: Any, *rest: Any) -> Any:
        if getattr(precision, "name", "") == "TF32":
            a, b = truncated(a), truncated(b)
        return exact_dot(self, a, b, sums, precision, *rest)

    builder.create_dot, builder.rounds_tf32 = create_dot, True
