"""Compares an output with the reference's, and says what is wrong. A failure has the fields of `verdicts.Failure`.

Integers may differ from the reference's in how ties are broken: in a ranking, or in rounding.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import dtype_of, stored_as, to_host
from ..arrays.flat_values import Values, decoded, is_inexact, library_of, nonzero
from .tolerance import PRECISIONS, Expected, Moments

UNWRITTEN_MARKS = (b"\xb6\x7f", b"\x7f\x7f")
"""What the workers fill new memory with."""
SMALLEST_TILE, USUAL_TILE = 4, 128
HALF_PRECISION_ERROR = 2.0**-8
LOW_PRECISION = (
    "Errors of this size come from rounding to fp16, bf16 or TF32. Triton's tl.dot uses TF32 unless it is given "
    'input_precision="ieee". If that is intended, declare a tolerance in a TOML task.'
)
BIASED = "Look for a wrong constant or count, a loop that stops short, or rounding toward zero."
NOISY = (
    "Look for a missing small term, or for sums and intermediate values in a lower precision than the reference's. "
    "If that is intended, declare a tolerance in a TOML task."
)

Failure = dict[str, Any]
Source = tuple[Any, "str | None"]
"""Values that the reference computed, with the op that ranked or rounded them. An input is exact, and has None."""
ROUNDING = {"round": np.rint, "round_": np.rint, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc}
ROUNDINGS = 3
"""Of a quotient in 16 bits: its scale, that one's reciprocal, and itself."""


class Judgement(NamedTuple):
    failure: Failure | None
    worst_error: float = 0.0
    """As a share of what is allowed."""


class _Findings(NamedTuple):
    """Of one chunk."""

    worst: float
    worst_at: int = 0
    moments: Moments = Moments()
    wrong: int = 0
    unwritten: int = 0
    not_finite: int = 0
    corners: Sequence[tuple[int, ...]] = ()
    flat_span: Sequence[int] = ()


def judge(got: Values, expected: Expected) -> Judgement:
    """`got` has the shape and dtype of the reference's output, and lies where that does."""
    own = expected.answer.own
    if all(own.over_chunks(lambda piece: bool((got.stored[piece] == own.stored[piece]).all()))):
        return Judgement(None)
    found = own.over_chunks(functools.partial(_findings, got, expected))
    count = sum(each.wrong for each in found)
    if count > expected.outliers * own.size or any(each.unwritten or each.not_finite for each in found):
        return Judgement(_wrong_elements(got, expected, found))
    judgement = _judge_together(expected, Moments.total([each.moments for each in found]))
    return judgement._replace(worst_error=min(1.0, max(judgement.worst_error, *(each.worst for each in found))))


def judge_spots(seen: bytes, places: np.ndarray, expected: Expected) -> Failure | None:
    """A few elements of a timed call's output."""
    name, own = expected.answer.name, expected.answer.own
    got, (theirs, exact) = decoded(np.frombuffer(seen, stored_as(own.dtype)), own.dtype), expected.answer.at(places)
    wrong = np.flatnonzero(expected.excess(got, theirs, exact) > 1)
    if len(wrong) <= (len(places) // 2 if expected.outliers else 0):
        return None
    index = _words(_index(int(places[wrong[0]]), own.shape))
    example = f"{name}{index} is {_number(got[wrong[0]])} and should be {_number(exact[wrong[0]])}"
    return {"cause": "timing", "message": f"It is correct when tested, but incorrect when timed: {example}."}


def _findings(output: Values, expected: Expected, piece: slice) -> _Findings:
    got, (theirs, exact) = output.part(piece), expected.answer.part(piece)
    excess = expected.excess(got, theirs, exact)
    moments = Moments() if expected.spread is expected.bias is None else expected.moments(got, theirs, exact)
    if (most := float(excess.max())) <= 1:
        return _Findings(most, moments=moments)
    wrong = nonzero(excess > 1)
    places, shape = wrong + piece.start, output.shape or (1,)
    axes = [places // math.prod(shape[axis + 1 :]) % side for axis, side in enumerate(shape)]
    return _Findings(
        most,
        piece.start + int(excess.argmax()),
        moments,
        len(wrong),
        _count_unwritten(output.stored[piece][wrong]),
        int((~library_of(got).isfinite(got[wrong])).sum()),
        [tuple(int(axis.min()) for axis in axes), tuple(int(axis.max()) for axis in axes)],
        [int(places[0]), int(places[-1])],
    )


def _judge_together(expected: Expected, moments: Moments) -> Judgement:
    """The errors that are each within the tolerance."""
    name, bias, spread = expected.answer.name, moments.bias, moments.spread
    if expected.bias is not None and abs(bias) > expected.bias:
        amount = f"{100 * abs(bias):.2g}% too {'large' if bias > 0 else 'small'} on average"
        message = f"{name} is {amount}, where rounding explains {100 * expected.bias:.2g}%."
        return Judgement({"cause": "values", "message": message, "hint": BIASED})
    if expected.spread is not None and spread > expected.spread:
        message = f"The errors of {name} have an RMS of {spread:.2g}, where rounding explains {expected.spread:.2g}."
        return Judgement({"cause": "values", "message": message, "hint": NOISY})
    return Judgement(None, max(abs(bias) / (expected.bias or math.inf), spread / (expected.spread or math.inf)))


def _wrong_elements(got: Values, expected: Expected, found: Sequence[_Findings]) -> Failure:
    name, own = expected.answer.name, expected.answer.own
    worst, worst_at, *_ = max(found, key=lambda each: each.worst)
    count, unwritten = sum(each.wrong for each in found), sum(each.unwritten for each in found)
    not_finite = sum(each.not_finite for each in found)
    corners = [corner for each in found for corner in each.corners]
    flat_span = [place for each in found for place in each.flat_span]
    at = np.array([worst_at])
    got_one, exact_one = got.at(at)[0], expected.answer.at(at)[1][0]
    lowest, highest = (tuple(map(end, zip(*corners)))[: len(own.shape)] for end in (min, max))
    allowed = expected.atol + expected.rtol * abs(complex(exact_one)) if np.isfinite(exact_one) else 0.0
    tile, index = _last_tile(own.shape, lowest, highest, flat_span), _index(worst_at, own.shape)
    mismatch = {"output": name, "shape": own.shape, "count": count, "worst_index": index, "allowed": allowed}
    mismatch |= {"got": _number(got_one), "expected": _number(exact_one), "last_tile": tile}
    mismatch |= {"lowest_index": lowest, "highest_index": highest}
    # One byte can equal the mark by chance.
    is_unwritten = unwritten == count or (unwritten > 0 and stored_as(own.dtype).itemsize > 1)
    cause = "unwritten" if is_unwritten else "nan" if not_finite else "values"
    number, state = {"unwritten": (unwritten, "never written"), "nan": (not_finite, "NaN or infinite")}.get(
        cause, (count, "incorrect")
    )
    message = f"{number:,} of {own.size:,} elements of {name} {'is' if number == 1 else 'are'} {state}"
    if tile or (count > 1 and lowest + highest != (*(0 for _ in own.shape), *(side - 1 for side in own.shape))):
        box = ", ".join(f"{low}:{high + 1}" for low, high in zip(lowest, highest))
        message += f", only in the last tile: {tile}" if tile else f", all within [{box}]"
    if cause != "unwritten":
        message += f". {name}{_words(index)} is {mismatch['got']} and should be {mismatch['expected']}"
    if cause == "values" and is_inexact(own.dtype) and np.isfinite(exact_one):
        message += f": off by {abs(complex(got_one) - complex(exact_one)):.2g}, where {allowed:.2g} is allowed"
    is_rounding = own.dtype == "float32" and count > own.size // 100 and worst * expected.rtol < HALF_PRECISION_ERROR
    hint = LOW_PRECISION if is_rounding and not tile else None
    return {"cause": cause, "message": f"{message}.", "hint": hint, "mismatch": mismatch}


def _count_unwritten(stored: Any) -> int:
    xp = library_of(stored)
    rows = stored.view(xp.uint8).reshape(len(stored), -1)
    if rows.shape[1] == 1:
        return int(((rows == 0xB6) | (rows == 0x7F)).sum())
    return sum(int(((rows[:, ::2] == low) & (rows[:, 1::2] == high)).all(1).sum()) for low, high in UNWRITTEN_MARKS)


def _last_tile(
    shape: tuple[int, ...], lowest: tuple[int, ...], highest: tuple[int, ...], flat: list[int]
) -> str | None:
    spans = [(f"along axis {axis}", *each) for axis, each in enumerate(zip(shape, lowest, highest))]
    if len(shape) > 1:
        spans.insert(0, ("of the flattened array", int(np.prod(shape)), min(flat), max(flat)))
        # A last row is also the end of the flattened array, and is better called a row.
        spans.sort(key=lambda span: span[2] % shape[-1] == 0 and span[0].startswith("of"))
    for words, side, low, high in spans:
        tile = SMALLEST_TILE
        while (side - 1) // tile * tile > low:
            tile *= 2
        start = (side - 1) // tile * tile
        is_filled = low - start <= (side - start) // 4 and side - 1 - high <= (side - start) // 4
        if start > 0 and (is_filled or (high == side - 1 and tile <= USUAL_TILE and side > 2 * tile)):
            return f"from {start:,} of {side:,} {words}"
    return None


def _index(flat: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, shape))) if shape else ()


def _words(index: tuple[int, ...]) -> str:
    return f"[{', '.join(map(str, index))}]" if index else ""


def _number(value: np.generic) -> str:
    plain = value.item()
    return f"{plain:.{7 if value.itemsize <= 4 else 15}g}" if isinstance(plain, (float, complex)) else str(plain)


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
