"""Ways to run torch code: in float64, with gradients, with fenced allocations, or with its ops written down."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ..arrays import is_floating, outputs_of
from ..arrays.buffers import OUTPUT_PATTERN
from ..arrays.tensor_buffers import TensorBuffer
from ..faults import Fault
from .instances import is_torch_model
from .op_calls import describe_call

NARROW = (torch.float32, torch.float16, torch.bfloat16)
NARROWING = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)
ALLOCATES = re.compile(r"aten::(new_)?(empty|zeros)(_like|_strided)?")
DOES_NO_WORK = re.compile(r"(?!aten::)(prim|profiler)::.*|aten::((new_)?empty.*|_unsafe_view|sym_.*|_fused_sdp_choice)")
MOST_FENCED_BYTES = 2 << 30
"""Fenced tensors live until the call is over, so a candidate that makes many would run out of memory."""
MOST_FENCED, MOST_OPS, MOST_RANKED = 256, 5000, 32
RANKING = ("topk", "sort", "argsort", "argmax", "argmin", "max", "min", "round", "round_", "floor", "ceil", "trunc")


class _Widening(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in NARROWING:
            return args[0].double()
        if func is torch.Tensor.view:
            return func(*args, **(kwargs or {}))
        return func(*map(_wide, args), **{name: _wide(value) for name, value in (kwargs or {}).items()})


def _wide(value: Any) -> Any:
    return torch.float64 if isinstance(value, torch.dtype) and value in NARROW else value


@contextmanager
def in_float64() -> Iterator[None]:
    """Also where the reference names a narrower type itself, as in `x.float()`."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widening():
            yield
    finally:
        torch.set_default_dtype(before)


class _Seeing(TorchFunctionMode):
    def __init__(self, see: Callable[[str, Any, Any], None]) -> None:
        super().__init__()
        self._see = see

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._see(getattr(func, "__name__", ""), args, kwargs or {})
        return func(*args, **(kwargs or {}))


def noting_ranked(ranked: list[tuple[Any, str | None]]) -> TorchFunctionMode:
    """Adds each tensor that is ranked or rounded, with the op's name, unless it is a copy of an input that is there."""

    def see(name: str, args: Any, _kwargs: Any) -> None:
        if name in RANKING and args and isinstance(args[0], torch.Tensor) and len(ranked) < MOST_RANKED:
            value = args[0].detach()
            alike = (each for each, _ in ranked if isinstance(each, torch.Tensor) and each.shape == value.shape)
            if not any(each.element_size() > 1 and bool((each == value).all()) for each in alike):
                ranked.append((value.clone() if name.endswith("_") else value, name))

    return _Seeing(see)


def sizing(require_memory: Callable[[int, None, int], None]) -> TorchFunctionMode:
    """Checks for free memory before each random tensor is made, since a huge one takes a minute to fill."""

    def see(name: str, args: Any, kwargs: Any) -> None:
        if name in ("rand", "randn", "randint"):
            shape = kwargs.get("size") or next((each for each in args if isinstance(each, (tuple, list))), args)
            item_bytes = (kwargs.get("dtype") or (torch.int64 if name == "randint" else torch.float32)).itemsize
            # It may be about to be cast to half its size.
            require_memory(math.prod(shape) * item_bytes // 2, None, item_bytes)

    return _Seeing(see)


def _watching(see: Callable[[Any, Any, Any, Any], Any], sees_inside_ops: bool = False) -> TorchDispatchMode:
    class Watch(TorchDispatchMode):
        supports_higher_order_operators = True
        sees_inside_mage_ops = sees_inside_ops

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            """Saying yes imports Dynamo, which takes seconds."""
            return "torch._dynamo" in sys.modules

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **(kwargs or {}))
            return see(func, args, kwargs or {}, result) if hasattr(func, "_schema") else result

    watch: Callable[[], TorchDispatchMode] = Watch
    return watch()


def fencing(fenced: list[TensorBuffer]) -> TorchDispatchMode:
    """Puts what `empty` and `zeros` give between fences, and marks what `empty` gives as unwritten."""

    def see(func: Any, _args: Any, _kwargs: Any, result: Any) -> Any:
        if not ALLOCATES.fullmatch(func._schema.name) or type(result) is not torch.Tensor:
            return result
        fits = len(fenced) < MOST_FENCED and sum(each.size for each in fenced) < MOST_FENCED_BYTES
        if not (fits and result.layout is torch.strided and result.numel()) or result.is_meta:
            return result
        if result.is_cpu and torch.cuda.is_initialized():
            return result  # It may be pinned, and no kernel writes it.
        dtype = str(result.dtype).replace("torch.", "")
        name = f"a {dtype}[{'×'.join(map(str, result.shape))}] that it allocated"
        spec = {"name": name, "dtype": dtype, "shape": result.shape, "strides": result.stride()}
        fenced.append(TensorBuffer(spec, OUTPUT_PATTERN, result.device))
        return fenced[-1].value.zero_() if "zeros" in func._schema.name else fenced[-1].value

    return _watching(see, sees_inside_ops=True)


def noting_ops(calls: list[dict[str, Any]]) -> TorchDispatchMode:
    """Adds a description of each op that does work."""

    def see(func: Any, args: Any, kwargs: Any, result: Any) -> Any:
        if not (func.is_view or torch.Tag.inplace_view in func.tags or DOES_NO_WORK.fullmatch(func._schema.name)):
            if len(calls) >= MOST_OPS:
                raise OverflowError(f"it calls over {MOST_OPS} ops")
            calls.append(describe_call(func, args, kwargs, result))
        return result

    return _watching(see)


@contextmanager
def noting_triton() -> Iterator[list[object]]:
    """Triton's launches pass the dispatcher by, so neither float64 nor the ops' formulas reach them."""
    launches: list[object] = []

    def noting(launch: Callable[..., Any]) -> Callable[..., Any]:
        def noted(kernel: object, *args: Any, **kwargs: Any) -> Any:
            launches.append(kernel)
            return launch(kernel, *args, **kwargs)

        return noted

    with ExitStack() as stack:
        for module, owner, name in (("jit", "JITFunction", "run"), ("interpreter", "GridExecutor", "__call__")):
            if found := getattr(sys.modules.get(f"triton.runtime.{module}"), owner, None):
                stack.callback(setattr, found, name, getattr(found, name))
                setattr(found, name, noting(getattr(found, name)))
        yield launches


def with_gradients(
    call: Callable[[], Any], inputs: list[tuple[str, Any]], model: Any, seed: int
) -> tuple[Any, list[tuple[str, Any]]]:
    """What the call returned, and the gradients for random output gradients that are the same in every dtype."""
    floating = [(name, each) for name, each in inputs if is_floating(each)]
    if not all(isinstance(each, torch.Tensor) for _, each in floating):
        raise Fault("task", "Gradients need inputs that are torch tensors.")
    weights = [each for each in model.named_parameters() if each[1].requires_grad] if is_torch_model(model) else []
    try:
        with torch.enable_grad():
            for _, each in floating:
                each.requires_grad_(True)
            returned = call()
            ends = [each for _, each in outputs_of(returned) if getattr(each, "requires_grad", False)]
            pulls = [_output_gradient(each, seed + number) for number, each in enumerate(ends)]
            if not ends:
                raise Fault("values", "Its outputs have no gradients. Wrap the kernel in a torch.autograd.Function.")
            found = torch.autograd.grad(ends, [each for _, each in floating + weights], pulls, allow_unused=True)
    finally:
        for _, each in floating:
            each.requires_grad_(False)
    pairs = zip(floating + weights, found)
    return returned, [
        (f"{name}.grad", torch.zeros_like(each) if grad is None else grad) for (name, each), grad in pairs
    ]


def _output_gradient(output: torch.Tensor, seed: int) -> torch.Tensor:
    """Odd multiples of 1/64, which every floating type but float8 holds exactly."""
    generator = torch.Generator(output.device).manual_seed(seed)
    whole = torch.randint(-127, 128, output.shape, generator=generator, dtype=torch.int8, device=output.device)
    return (whole | 1).to(output.dtype) / 64
