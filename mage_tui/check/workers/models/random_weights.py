"""A model's weights and state: random where they would start as constants, and matched between two models."""

from __future__ import annotations

import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn.modules import module as modules
from torch.overrides import TorchFunctionMode

from ..arrays import is_same
from ..inputs.generation import fingerprint
from ..inputs.variations import away_from_zero

FILLS = ("fill_", "zero_", "constant_", "zeros_", "ones_")
STATISTIC = re.compile("running|mean|var")
"""Other buffers that hold a constant are masks, scales or workspace, which a candidate may rightly do without."""
_NOT_STATE = "num_batches_tracked"
"""A norm uses it only if it has no momentum, and then its running statistics show a wrong count."""


class RandomWeights(TorchFunctionMode):
    """Gives a weight random values at the moment that it gets a constant one, as a norm's does.

    That is before `__init__` can fold or pack it. The values go by the constant, the size, and how many such weights
    came before, so two models get the same ones whatever they call them.
    """

    def __init__(self, seed: int, wanted: dict[str, int] | None) -> None:
        """`wanted` is the `counts` of the reference, when this builds a candidate."""
        super().__init__()
        self.counts: Counter[str] = Counter()
        self._seed, self._wanted = seed, wanted
        self._registered: dict[int, tuple[str, Any]] = {}
        self._numbers: dict[tuple[int, str], int] = {}

    @contextmanager
    def building(self) -> Iterator[None]:
        register = self._register
        with (
            modules.register_module_parameter_registration_hook(lambda _, *named: register("weight", *named)),
            modules.register_module_buffer_registration_hook(lambda _, *named: register("statistic", *named)),
            self,
        ):
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        is_dense = isinstance(result, torch.Tensor) and result.layout is torch.strided
        if is_dense and name in ("empty", "empty_like", "new_empty") and result.is_floating_point():
            # Fresh memory is zeros, and would pass for a constant.
            result.detach()[(slice(1),) * result.ndim] = math.nan
        elif is_dense and name in FILLS and not result.is_meta:
            self._randomize(result)
        elif name == "__set__" and func.__self__ is torch.Tensor.data and _is_long_parameter(args[0]):
            # As in `bias.data = torch.zeros(n)`. A cast does this too, and would take any one value for a constant.
            self._register("weight", "", args[0])
        return result

    def _register(self, role: str, name: str, value: Any) -> None:
        is_plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided
        is_chosen = is_plain and (role == "weight" or STATISTIC.search(name))
        if is_chosen and value.is_floating_point() and value.numel() and not value.is_meta:
            self._registered[value.data_ptr()] = role, value
            self._randomize(value)

    def _randomize(self, value: torch.Tensor) -> None:
        role, whole = self._registered.get(value.data_ptr(), (None, None))
        if whole is None or whole.numel() != value.numel() or value.element_size() == 1:
            return
        data = value.detach()
        constant = float(data[(0,) * data.ndim])
        if not math.isfinite(constant) or float(data[(-1,) * data.ndim]) != constant or (data != constant).any():
            return
        key = f"{role} {constant:.2g} {data.numel()}"
        if self._wanted is not None and key not in self._wanted:
            return
        # Some models fill a weight twice.
        if (value.data_ptr(), key) not in self._numbers:
            self._numbers[value.data_ptr(), key] = (
                self.counts[key] % self._wanted[key] if self._wanted else self.counts[key]
            )
            self.counts[key] += 1
        draw = np.random.default_rng([self._seed, zlib.crc32(key.encode()), self._numbers[value.data_ptr(), key]])
        offsets = away_from_zero(draw.random(data.numel(), np.float32)).astype(np.float32)
        inputs = math.prod(data.shape[1:]) if data.ndim > 1 and data.shape[0] > 1 else 1
        fresh = constant * (1 + offsets) if constant else offsets / inputs**0.5
        data.copy_(torch.from_numpy(fresh).view(data.shape))


class State:
    """A model's buffers, which every call starts from anew."""

    def __init__(self, model: torch.nn.Module, names: dict[str, str] | None = None) -> None:
        """`names` has, for each of the reference's buffers that matters, this model's own name. The default is all."""
        self._model = model
        self.names = names if names is not None else {name: name for name, _ in model.named_buffers()}
        counts = [name for name, _ in model.named_buffers() if name.endswith(_NOT_STATE)]
        self._first = {own: model.get_buffer(own).detach().clone() for own in (*self.names.values(), *counts)}

    def keep_changed(self) -> None:
        """Forgets the buffers that the calls so far have left alone."""
        now = {own: self._model.get_buffer(own) for own in self._first}
        self._first = {own: each for own, each in self._first.items() if not is_same(each, now[own])}
        self.names = {own: own for own in self._first if not own.endswith(_NOT_STATE)}

    def restore(self) -> None:
        for own, first in self._first.items():
            now = self._model.get_buffer(own)
            if now.shape == first.shape and not now.requires_grad:
                now.copy_(first)
            else:
                path, _, name = own.rpartition(".")
                setattr(self._model.get_submodule(path), name, first.clone())

    def current(self) -> list[tuple[str, Any]]:
        return [(name.replace(".", "_"), self._model.get_buffer(own)) for name, own in self.names.items()]

    def fingerprints(self) -> dict[str, str]:
        return {name: fingerprint(self._first[own]) for name, own in self.names.items()}


def matched(own: dict[str, torch.Tensor], theirs: dict[str, str]) -> dict[str, str]:
    """For the reference's tensors, which `theirs` has the fingerprints of, the names of the same ones in `own`."""
    found = {name: name for name in theirs if name in own}
    if len(found) < len(theirs):
        spare = {name: fingerprint(each) for name, each in own.items() if name not in found}
        for name in [name for name in theirs if name not in found]:
            if other := next((each for each in spare if spare[each] == theirs[name]), None):
                found[name] = other
                del spare[other]
    return {name: found[name] for name in theirs if name in found}


def constant_parameters(model: torch.nn.Module) -> list[str]:
    """Those that are all 0 or all 1, which a candidate could ignore."""
    learned = ((name, each.detach()) for name, each in model.named_parameters() if each.element_size() > 1)
    return [name for name, each in learned if each.numel() and any((each == idle).all() for idle in (0, 1))]


def _is_long_parameter(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter) and value.numel() > 1
