"""Carries a candidate's outputs to the oracle, a piece at a time, through memory that all workers share."""

from __future__ import annotations

import functools
import mmap
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from . import is_tensor


@functools.cache
def _shared() -> np.ndarray:
    return np.frombuffer(mmap.mmap(int(os.environ["MAGE_TUI_TRANSFER"]), 0), np.uint8)


def write_piece(flats: Sequence[Any], offset: int) -> int:
    """`flats` are dense and flat, and count as one run of bytes. Returns the next offset, or 0 after the last."""
    for part, shared in _pieces(flats, offset):
        _copy(shared, part)
    return _next_offset(flats, offset)


def read_piece(flats: Sequence[Any], offset: int) -> int:
    """As `write_piece`. What was read is wiped, since it may be the right answer, and others can see it."""
    for part, shared in _pieces(flats, offset):
        _copy(part, shared)
    if not (following := _next_offset(flats, offset)):
        _shared()[: sum(each.nbytes for each in flats)] = 0
    return following


def _next_offset(flats: Sequence[Any], offset: int) -> int:
    following = offset + len(_shared())
    return following if following < sum(each.nbytes for each in flats) else 0


def _pieces(flats: Sequence[Any], offset: int) -> Iterator[tuple[Any, np.ndarray]]:
    start = -offset
    for flat in flats:
        first, last = max(start, 0), min(start + flat.nbytes, len(_shared()))
        if first < last:
            as_bytes = flat.view(sys.modules["torch"].uint8 if is_tensor(flat) else np.uint8)
            yield as_bytes[first - start : last - start], _shared()[first:last]
        start += flat.nbytes


def _copy(target: Any, source: Any) -> None:
    if is_tensor(target) or is_tensor(source):
        torch = sys.modules["torch"]
        torch.as_tensor(target).copy_(torch.as_tensor(source))
    else:
        target[:] = source
