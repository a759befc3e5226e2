"""The changes to Triton's compiler in a worker that screens configurations."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


@functools.cache
def patch_triton(aside: Callable[[], AbstractContextManager[None]]) -> None:
    """Makes it compile inside `aside`, and stop as soon as it knows that a kernel's shared memory will not fit."""
    triton = sys.modules["triton"]
    compile_kernel = triton.compiler.compile

    def compile_aside(*arguments: Any, **keywords: Any) -> Any:
        with aside():
            return compile_kernel(*arguments, **keywords)

    triton.compile = triton.compiler.compile = compile_aside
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
    return driver.utils.get_device_properties(driver.get_current_device())["max_shared_mem"]
