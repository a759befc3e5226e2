"""Reads what there is to say about a Triton kernel and its arguments, without touching tensor data."""

from __future__ import annotations

import copy
import functools
import inspect
import numbers
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .signals import pass_on

LONGEST_VALUE = 80


class Parameter(NamedTuple):
    name: str
    dtype: str
    expression: str
    """Python that picks its shape or value out of the launcher's arguments, `args`."""
    is_tensor: bool
    is_descriptor: bool = False
    """Then `expression` gives its shape followed by its strides."""
    place: str = "None"
    """Python that picks the argument itself."""

    def pick(self, args: tuple[Any, ...]) -> Any:
        return _picker(self.place)(args)


@functools.lru_cache(maxsize=1024)
def _picker(place: str) -> Any:
    return eval(compile(f"lambda args: {place}", __file__, "eval"), {})


class Description(NamedTuple):
    kernel: dict[str, Any]
    """The fields of a "kernel" event."""
    parameters: list[Parameter] | None
    declare: Callable[[tuple[Any, ...], frozenset[str]], Any] | None = None
    """Calls the kernel's launch_metadata, given the launcher's arguments and the names of those to withhold."""


def show(value: Any) -> str:
    value = value.value if type(value).__name__ == "constexpr" else value
    # Printing a tensor would read its data.
    if hasattr(value, "data_ptr"):
        return "a tensor"
    return str(getattr(value, "__name__", value))[:LONGEST_VALUE]


def source_of(jit_function: Any, file: str | None = None) -> dict[str, Any] | None:
    """Reads the source from `def` on. Triton's own copy is preferred, since the file may have changed since."""
    try:
        function = getattr(jit_function, "fn", jit_function)
        if hasattr(jit_function, "raw_src"):
            lines, first = jit_function.raw_src, jit_function.starting_line_number
        else:
            lines, first = inspect.getsourcelines(function)
        skipped = next(index for index, line in enumerate(lines) if re.match(r"\s*def\s", line))
        # A kernel that comes from Inductor's compile workers or its cache has lost its Python function.
        file = function.__code__.co_filename if function is not None else file or "<torch.compile>"
        return {"file": file, "line": first + skipped, "text": "".join(lines[skipped:])}
    except (AttributeError, OSError, StopIteration, TypeError):
        pass_on()
        return None


def is_generated(name: str, jit_function: Any) -> bool:
    """Whether Inductor wrote it. Users' kernels that torch.compile copies into its own files keep their names."""
    scope = getattr(getattr(jit_function, "fn", None), "__globals__", ())
    return name.startswith("triton_") and "triton_heuristics" in scope


def parameters_of(name: str, triton_type: Any, expression: str, value: Any) -> Iterator[Parameter]:
    if isinstance(triton_type, tuple):
        for index, part in enumerate(triton_type):
            yield from parameters_of(f"{name}[{index}]", part, f"{expression}[{index}]", value[index])
    elif triton_type.startswith("tensordesc"):
        dtype = re.split(r"[<\[]", triton_type)[1]
        yield Parameter(name, dtype, f"(*{expression}.shape, *{expression}.strides)", True, True, expression)
    elif triton_type.startswith("*"):
        shape = f"{expression}.shape" if hasattr(value, "shape") else "None"
        yield Parameter(name, triton_type.lstrip("*k"), shape, True, place=expression)
    elif triton_type != "constexpr":
        yield Parameter(name, triton_type, expression if isinstance(value, numbers.Real) else "None", False)


def without_data(value: Any) -> Any:
    """A stand-in with the shape alone, so that a launch_metadata can neither wait for the GPU nor launch on it."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    if isinstance(value, tuple):
        parts = [without_data(part) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    if hasattr(value, "base") and hasattr(value, "shape"):
        hollow = copy.copy(value)
        hollow.base = without_data(value.base)
        return hollow
    return None if hasattr(value, "data_ptr") else value


def declarer(
    launch_metadata: Any, metadata: Any, names: list[str], first: int
) -> Callable[[tuple[Any, ...], frozenset[str]], Any] | None:
    if launch_metadata is None:
        return None

    def declare(args: tuple[Any, ...], withheld: frozenset[str]) -> Any:
        named = {name: None if name in withheld else without_data(value) for name, value in zip(names, args[first:])}
        return launch_metadata(args[:3], metadata, named)

    return declare


def declared_cost(declared: Any) -> dict[str, Any]:
    """Takes `bytes`, and `flops` or Proton's `flops8` to `flops64`."""
    flops = [value for key, value in declared.items() if re.fullmatch(r"flops(8|16|32|64)?", str(key))]
    cost = {"flops": declared.get("flops", sum(flops) if flops else None), "bytes": declared.get("bytes")}
    for key, value in cost.items():
        if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) < 1e30):
            raise ValueError(f"its {key} is not a plain, non-negative number")
    return {key: float(value) for key, value in cost.items() if value is not None}
