"""Accepts integers that differ from the reference's only in how ties are broken: in a ranking, or in rounding."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..arrays import dtype_of, to_host
from ..arrays.flat_values import decoded
from .tolerance import PRECISIONS

Source = tuple[Any, "str | None"]
"""Values that the reference computed, with the op that ranked or rounded them. An input is exact, and has None."""
ROUNDING = {"round": np.rint, "round_": np.rint, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc}
ROUNDINGS = 3
"""Of a quotient in 16 bits: its scale, that one's reciprocal, and itself."""


def differs_only_in_ties(got: np.ndarray, own: np.ndarray, sources: Sequence[Source]) -> bool:
    """Whether `own` picks the largest or smallest along an axis of some source, and `got` picks equal ones.

    Or whether `own` is a source rounded to integers, and `got` goes the other way only at the steps.
    """
    for source, op in sources:
        dtype = dtype_of(source)
        if op in ROUNDING:
            if dtype in PRECISIONS and math.prod(source.shape) == own.size and _is_at_steps(got, own, source, op):
                return True
            continue
        margin = PRECISIONS[dtype].floor if op and dtype in PRECISIONS else 0
        for axis, shape in _alignments(tuple(source.shape), own.shape):
            values = decoded(to_host(source, copy=False), dtype)
            values = values.reshape(-1) if axis is None else values
            lines = (np.moveaxis(each, axis or 0, -1) for each in (values, got.reshape(shape), own.reshape(shape)))
            if _is_tied(margin, *lines):
                return True
    return False


def _is_at_steps(got: np.ndarray, own: np.ndarray, source: Any, op: str) -> bool:
    dtype, rounded, differs = dtype_of(source), ROUNDING[op], np.flatnonzero(got != own)
    precision, values = PRECISIONS[dtype], decoded(to_host(source, copy=False), dtype).reshape(-1)
    near, steps = values[differs], got.flat[differs].astype(np.int64) - own.flat[differs].astype(np.int64)
    margin = abs(near) * max(ROUNDINGS * precision.unit, PRECISIONS["float32"].floor)
    lowest, highest = (rounded(near + side * margin) - rounded(near) for side in (-1, 1))
    # Where the margin is wide, a wrong scale would hide in it.
    bias = abs((steps * np.sign(near)).sum()) - 4 * math.sqrt(len(steps))
    is_biased = source.itemsize < 4 and bias > precision.least_bias * np.nansum(abs(values))
    return bool(((lowest <= steps) & (steps <= highest)).all() and not is_biased)


def _alignments(source: tuple[int, ...], indices: tuple[int, ...]) -> Iterator[tuple[int | None, tuple[int, ...]]]:
    """Each axis along which such indices could run, and their shape with that axis in it."""
    for axis in reversed(range(len(source))):
        others = source[:axis] + source[axis + 1 :]
        if indices == others:
            yield axis, (*source[:axis], 1, *source[axis + 1 :])
        elif len(indices) == len(source) and indices[:axis] + indices[axis + 1 :] == others:
            yield axis, indices
    if len(indices) <= 1 < len(source):
        yield None, (-1,)


def _is_tied(margin: float, values: np.ndarray, got: np.ndarray, own: np.ndarray) -> bool:
    """All three have the ranked axis last."""
    count, side = own.shape[-1], values.shape[-1]
    if count > side or min(got.min(), own.min()) < 0 or max(got.max(), own.max()) >= side:
        return False
    differs = (got != own).any(-1)
    values, got, own = values[differs], got[differs].astype(np.intp), own[differs].astype(np.intp)
    ours, theirs = (np.take_along_axis(values, each, -1) for each in (got, own))
    ranked, picked = np.sort(values, -1), np.sort(theirs, -1)
    is_extreme = any(np.array_equal(picked, end) for end in (ranked[..., :count], ranked[..., side - count :]))
    is_distinct = (np.diff(np.sort(got, -1)) != 0).all()
    is_equal = np.allclose(ours, theirs, rtol=margin, atol=0) if margin else np.array_equal(ours, theirs)
    return bool(is_extreme and is_distinct and is_equal)
