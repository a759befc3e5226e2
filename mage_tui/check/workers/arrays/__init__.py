"""NumPy's arrays and torch's tensors alike, and the little-endian files of weights and of executables."""

from __future__ import annotations

import numbers
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..faults import Fault

Spec = dict[str, Any]
"""An array's name, dtype, shape, strides and bytes, whether it is a tensor, and its file if it has one."""
LARGE_BYTES = 4 << 20


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def dtype_of(value: Any) -> str:
    return str(value.dtype).replace("torch.", "") if is_tensor(value) else value.dtype.name


def is_floating(value: object) -> bool:
    return is_array(value) and "float" in dtype_of(value)


def is_same(one: Any, other: Any) -> bool:
    """NaN counts as equal to NaN."""
    return one.shape == other.shape and bool(((one == other) | ((one != one) & (other != other))).all())


def stored_as(dtype: str) -> np.dtype:
    """NumPy holds the types that it lacks as integers of their size."""
    return np.dtype("int16" if dtype == "bfloat16" else "uint8" if dtype.startswith("float8") else dtype)


def as_stored(tensor: Any) -> Any:
    return tensor.view(getattr(sys.modules["torch"], stored_as(dtype_of(tensor)).name))


def to_host(value: Any, copy: bool = True) -> np.ndarray:
    """Dense. A copy stays as the value is at this moment."""
    if is_tensor(value):
        plain = as_stored(value.detach().resolve_conj().resolve_neg())
        layout = sys.modules["torch"].contiguous_format
        return np.asarray(plain.to("cpu", copy=copy, memory_format=layout).numpy(), order="C")
    return (np.array if copy else np.asarray)(value, value.dtype.newbyteorder("<"), order="C")


def flat_copy(value: Any) -> Any:
    """Dense, as stored, and on the value's own device. It stays as the value is at this moment."""
    if not is_tensor(value):
        return to_host(value).reshape(-1)
    plain = as_stored(value.detach().resolve_conj().resolve_neg())
    return plain.clone(memory_format=sys.modules["torch"].contiguous_format).view(-1)


def from_host(data: np.ndarray, dtype: str, device: str) -> Any:
    import torch

    return torch.from_numpy(data).view(getattr(torch, dtype)).to(device)


def cast(value: Any, dtype: str) -> Any:
    if is_tensor(value):
        return value.to(getattr(sys.modules["torch"], dtype))
    return value.astype(dtype)


def bytes_of(data: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8)


def describe(name: str, value: Any) -> Spec:
    strides = value.stride() if is_tensor(value) else [each // value.itemsize for each in value.strides]
    layout = {"shape": list(value.shape), "strides": list(strides), "is_tensor": is_tensor(value)}
    return {"name": name, "dtype": dtype_of(value), "bytes": value.nbytes, **layout}


def save(spec: Spec, data: np.ndarray, path: str) -> Spec:
    try:
        # Over the old pages, which are several times cheaper than new ones.
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(bytes_of(data).data)
            file.truncate()
    except OSError as error:
        raise Fault("task", f"Cannot write {path}: {error.strerror}. Set TMPDIR to a folder with more room.") from error
    return {**spec, "path": path}


def load(spec: Spec) -> np.ndarray:
    return np.fromfile(spec["path"], stored_as(spec["dtype"])).reshape(spec["shape"])


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """Changes each leaf of nested lists, tuples and dicts."""
    if type(tree) in (list, tuple):
        return type(tree)(mapped(change, each) for each in tree)
    if type(tree) is dict:
        return {key: mapped(change, each) for key, each in tree.items()}
    return change(tree)


def leaves(name: str, tree: Any, is_kind: Callable[[Any, Any], bool] = isinstance) -> Iterator[tuple[str, Any]]:
    if is_kind(tree, (list, tuple, dict)):
        for key, each in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(f"{name}_{key}", each, is_kind)
    else:
        yield name, tree


def input_leaves(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    """Those that `mapped` visits, in its order."""
    return leaves(name, tree, lambda value, kinds: type(value) in kinds)


def outputs_of(returned: Any) -> list[tuple[str, Any]]:
    """Only plain arrays count: a subclass could put its work off until it is read."""
    torch = sys.modules.get("torch")
    plain = (np.ndarray, np.memmap, *((torch.Tensor, torch.nn.Parameter) if torch else ()))
    found = []
    for name, value in leaves("out", returned):
        if isinstance(value, (numbers.Number, np.generic)):
            value = np.asarray(value)
        if type(value) in plain:
            found.append((name, value))
        elif value is not None:
            cause = "hidden_work" if is_array(value) else "shape"
            raise Fault(cause, f"It returned a {type(value).__name__}, which is not a plain tensor, array or number.")
    return [("out", found[0][1])] if len(found) == 1 else found
