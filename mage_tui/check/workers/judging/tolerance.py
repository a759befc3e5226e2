"""Derives what error an output may have from the reference's own error against float64.

Three things are limited: each element's error, the errors' spread, and their bias. Single elements need room for
several roundings, in which an error that all of them share would hide.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays.flat_values import Values, is_inexact, library_of, nonzero
from .strictness import Strictness

SAMPLE = 4096
WIDEST = 0.25
"""Any wider, and zeros could pass."""
REFERENCE_SIGMAS, ROUNDING_SIGMAS = 6, 3.5
"""What chance may add to the bias of few elements. The reference's error is known from few samples, so it gets more."""


class Precision(NamedTuple):
    floor: float
    """The least rtol. For float32 it lies between a long serial sum's error and that of rounding to float16."""
    factor: int
    """How many times the reference's worst error a candidate's may be."""
    tiny: float
    """What underflow may lose. GPUs flush subnormal float32 to zero."""
    unit: float
    """The most that one rounding changes a value, as a share of it. It adds about a fifth of this to the spread."""
    least_spread: float
    spread_factor: float
    """How many times the reference's spread a candidate's may be."""
    least_bias: float
    """For 16 bits, that of one constant rounded to the type."""
    bias_factor: float
    """How many times the reference's spread a candidate's bias may be."""


PRECISIONS = {
    "float64": Precision(2.0**-35, 8, 2.3e-308, 2.0**-53, 2.0**-35, 8, 2.0**-34, 8),
    "float32": Precision(2.0**-15, 8, 1.2e-38, 2.0**-24, 2.0**-15, 8, 2.0**-14, 8),
    "float16": Precision(2.0**-9, 4, 6e-8, 2.0**-11, 0.6 * 2.0**-11, 3, 2.0**-11, 2),
    "bfloat16": Precision(2.0**-6, 4, 1.2e-38, 2.0**-8, 0.6 * 2.0**-8, 3, 2.0**-8, 2),
    "float8_e4m3fn": Precision(2.0**-3, 2, 2.0**-9, 2.0**-4, 2.0**-6, 1.5, 2.0**-7, 0),
    "float8_e5m2": Precision(2.0**-2, 2, 2.0**-16, 2.0**-3, 2.0**-5, 1.5, 2.0**-7, 0),
}
PRECISIONS |= {"complex64": PRECISIONS["float32"], "complex128": PRECISIONS["float64"]}


class Answer(NamedTuple):
    """One output of the reference, in its own dtype and in float64."""

    name: str
    own: Values
    exact: Values | None

    def part(self, piece: slice) -> tuple[Any, Any]:
        own = self.own.part(piece)
        return own, own if self.exact is None else self.exact.part(piece)

    def at(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = self.own.at(places)
        return own, own if self.exact is None else self.exact.at(places)

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Of a sparse output, mostly the elements that are not zero."""
        size = self.own.size
        if size <= SAMPLE:
            return self.at(np.arange(size))
        draw = np.random.default_rng(0)
        places = np.sort(draw.integers(0, size, SAMPLE))
        if np.count_nonzero(self.own.at(places)) < SAMPLE // 16:

            def filled_in(piece: slice) -> list[int]:
                return list((piece.start + nonzero(self.own.part(piece) != 0)[:SAMPLE]).tolist())

            filled = [place for found in self.own.over_chunks(filled_in) for place in found]
            places = np.sort(draw.choice(filled, min(len(filled), SAMPLE), replace=False)) if filled else places
        return self.at(places)


class Moments(NamedTuple):
    """Sums over errors and expected values, both as shares of |expected| + typical."""

    size: float = 0.0
    errors_squared: float = 0.0
    errors_by_values: float = 0.0
    values_squared: float = 0.0

    @classmethod
    def total(cls, parts: Sequence[Moments]) -> Moments:
        return cls(*map(sum, zip(*parts)))

    @property
    def spread(self) -> float:
        """The root mean square error."""
        return math.sqrt(self.errors_squared / self.size) if self.size else 0.0

    @property
    def bias(self) -> float:
        """By how much the values are too large, by least squares."""
        return self.errors_by_values / self.values_squared if self.values_squared else 0.0


@dataclass(frozen=True)
class Expected:
    answer: Answer
    rtol: float
    atol: float
    reason: str
    typical: float = 0.0
    outliers: float = 0.0
    spread: float | None = None
    bias: float | None = None
    """The most of each that passes, where it is limited."""
    remark: str | None = None
    """Why this output says less of a candidate than it should."""
    is_noise: bool = False

    def record(self) -> dict[str, Any]:
        """The fields of `verdicts.Tolerance`."""
        names = ("rtol", "atol", "reason", "outliers", "spread", "bias")
        return {"output": self.answer.name, **{name: getattr(self, name) for name in names}}

    def excess(self, got: Any, own: Any, exact: Any) -> Any:
        """Each error over what is allowed. Where the reference and float64 part ways, as at a step, either is right."""
        xp = library_of(got)
        is_same = (got == own) | (got == exact)
        if not is_inexact(self.answer.own.dtype):
            return xp.where(is_same, 0.0, math.inf)
        with np.errstate(all="ignore"):
            ratio = abs(got - exact) / (self.atol + self.rtol * abs(exact))
            if not len(ratio) or ratio.max() <= 1:
                return ratio
            best = xp.fmin(ratio, abs(got - own) / (self.atol + self.rtol * abs(own)))
            is_same |= xp.isnan(got) & (xp.isnan(own) | xp.isnan(exact))
            return xp.where(is_same, 0.0, xp.where(xp.isnan(best), math.inf, best))

    def moments(self, got: Any, own: Any, exact: Any) -> Moments:
        """Over the elements within their tolerance of float64, or else of `own`. The others are judged one by one."""
        xp, tiny = library_of(got), PRECISIONS[self.answer.own.dtype].tiny
        exact = xp.where(abs(got - exact) <= self.rtol * (abs(exact) + self.typical), exact, own)
        scales = abs(exact) + (self.typical + tiny)
        errors = (got - exact) / scales
        counts = abs(errors) <= self.rtol
        errors, values = xp.where(counts, errors, 0.0), xp.where(counts, exact / scales, 0.0)
        sums = counts.sum(), _dot(errors, errors), _dot(errors, values), _dot(values, values)
        return Moments(*map(float, sums))

    def with_outliers(self, share: float) -> Expected:
        if share <= self.outliers:
            return self
        reason = (
            "it need only be finite" if share == 1 else f"{self.reason}; {100 * share:g}% may be outside it, if finite"
        )
        return replace(self, reason=reason, outliers=share)

    def passes_zeros(self) -> bool:
        own, exact = self.answer.sample()
        return bool(own.any()) and not self.is_noise and not (self.excess(np.zeros_like(own), own, exact) > 1).any()


def derive(answer: Answer, spares: Sequence[Answer] = (), strictness: Strictness | None = None) -> Expected:
    """`spares` are the same output on other inputs, which steady the tolerance of one with few elements.

    Without float64, one of them has for its `exact` the answer to inputs that are rounded otherwise.
    """
    dtype, strictness = answer.own.dtype, strictness or Strictness()
    if not is_inexact(dtype):
        return Expected(answer, 0.0, 0.0, f"{dtype} must be equal")
    precision, is_widened = PRECISIONS[dtype], strictness.widening > 1
    floor, factor, tiny = precision.floor * strictness.widening, precision.factor * strictness.widening, precision.tiny
    own, exact = map(np.concatenate, zip(*(each.sample() for each in (answer, *spares))))
    typical = _typical(own)
    with np.errstate(all="ignore"):
        errors = _errors(own, exact, typical, tiny)
    bulk = float(np.quantile(errors, 0.99)) if len(errors) else 0.0
    if bulk > WIDEST and not is_widened:
        return derive(answer) if answer.exact is None else _without_float64(answer, own, exact, typical)
    compared = [each for each in (answer, *spares) if each.exact is not None]
    worst = max((_worst_error(each, typical, tiny) for each in compared), default=0.0)
    # A few elements at a step, such as ReLU's gradient at 0, must not loosen all the others.
    measured = factor * (worst if is_widened else min(worst, 4 * bulk, WIDEST / factor))
    rtol = min(max(floor, measured, strictness.least_rtol), 1e6)
    if rtol == strictness.least_rtol:
        reason = "the minimum for this trial"
    elif answer.exact is None and measured > floor:
        reason = f"{factor} times the effect of rounding the inputs differently, {measured / factor:.1e}"
    elif answer.exact is None or dtype in ("float64", "complex128"):
        reason = f"the minimum for {dtype}"
    elif measured > floor:
        reason = f"{factor} times the reference's own error against float64, {measured / factor:.1e}"
    else:
        own_error = f"{measured / factor:.1e}" if measured else "within rounding error"
        reason = f"the minimum for {dtype}; the reference's own error is {own_error}"
    return _with_limits(Expected(answer, rtol, rtol * typical + tiny, reason, typical), compared, strictness)


def _with_limits(expected: Expected, compared: Sequence[Answer], strictness: Strictness) -> Expected:
    """Adds the limits on spread and bias. Few elements get more room, since chance weighs more on them."""
    answer, precision = expected.answer, PRECISIONS[expected.answer.own.dtype]
    if not (strictness.limits_spread or strictness.limits_bias) or not expected.typical:
        return expected

    def moments_of(each: Answer) -> Moments:
        def of_chunk(piece: slice) -> Moments:
            own, exact = each.part(piece)
            return expected.moments(own, own, exact)

        return Moments.total(each.own.over_chunks(of_chunk))

    own = moments_of(answer)
    others = [moments_of(each) for each in compared if each is not answer]
    pooled = Moments.total([own, *others])
    if not own.values_squared:
        return expected
    # Without float64, a difference holds the errors of both.
    least, known = (2, Moments.total(others)) if answer.exact is None else (1, pooled)
    spread = max(least * precision.least_spread, precision.spread_factor * known.spread) * (1 + 3 / own.size**0.5)
    rounding = least * precision.unit / 5
    beyond_rounding = max(0.0, pooled.spread - rounding)
    chance = (ROUNDING_SIGMAS * rounding + REFERENCE_SIGMAS * beyond_rounding) / own.values_squared**0.5
    bias = max(precision.least_bias, 2 * abs(own.bias), precision.bias_factor * pooled.spread) + chance
    return replace(
        expected, spread=spread if strictness.limits_spread else None, bias=bias if strictness.limits_bias else None
    )


def declared(expected: Expected, allowances: Sequence[dict[str, Any]], plain: Sequence[float] | None) -> Expected:
    """The last allowance that fits. A declared rtol or atol is all that limits the errors.

    `plain` is the rtol and the typical size on the usual inputs. Other inputs have it, and get no less.
    """
    name, dtype = expected.answer.name, expected.answer.own.dtype
    fitting = [each for each in allowances if each["output"] in (None, name) and each["dtype"] in (None, dtype)]
    if not fitting:
        return expected
    allowance = fitting[-1]
    stated = replace(expected, reason=f"declared: {allowance['reason']}", outliers=allowance["outliers"])
    if not is_inexact(dtype) or (allowance["rtol"] is None and allowance["atol"] is None):
        return stated
    rtol = expected.rtol if allowance["rtol"] is None else allowance["rtol"]
    atol = rtol * expected.typical + PRECISIONS[dtype].tiny if allowance["atol"] is None else allowance["atol"]
    if plain is not None and (rtol or atol):
        plain_rtol, plain_typical = plain
        growth = expected.typical / plain_typical if plain_typical and allowance["atol"] is not None else 1
        # The declared error counts as so many times the derived one, which grows with the task's sensitivity.
        looser = max(1.0, rtol / plain_rtol)
        rtol, atol = max(rtol, expected.rtol * looser), max(atol * max(growth, 1), expected.atol * looser)
    return replace(stated, rtol=rtol, atol=atol, spread=None, bias=None)


def _without_float64(answer: Answer, own: np.ndarray, exact: np.ndarray, typical: float) -> Expected:
    precision = PRECISIONS[answer.own.dtype]
    if _typical(exact) < typical / 100:
        remark = f"In float64, {answer.name} is nearly zero, so only its magnitude is checked."
        noise = precision.factor * float(np.abs(own[np.isfinite(own)]).max())
        return Expected(answer, precision.floor, noise, "it is rounding noise", typical, remark=remark, is_noise=True)
    remark = f"In float64 the reference gives a different {answer.name}, as if it were random, so its error is unknown."
    return replace(derive(answer._replace(exact=None)), remark=remark)


def _typical(values: np.ndarray) -> float:
    """Of the distinct sizes, so that neither zeros nor a mask's fill of -1e9 decides it."""
    sizes = np.unique(np.abs(values[np.isfinite(values) & (values != 0)]))
    return float(np.quantile(sizes, 0.75, method="lower")) if len(sizes) else 0.0


def _worst_error(answer: Answer, typical: float, tiny: float) -> float:
    return max(
        answer.own.over_chunks(lambda piece: float(_errors(*answer.part(piece), typical, tiny).max())), default=0
    )


def _errors(own: Any, exact: Any, typical: float, tiny: float) -> Any:
    """0 where either is not finite."""
    xp = library_of(own)
    errors = (abs(own - exact) - tiny) / (abs(exact) + typical)
    return xp.where(xp.isfinite(errors) & (errors > 0), errors, 0.0)


def _dot(one: Any, other: Any) -> Any:
    return (one.conj() * other).sum().real
