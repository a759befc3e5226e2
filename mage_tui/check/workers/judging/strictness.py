"""How closely a trial is judged. The command chooses this, and the oracle applies it."""

from typing import NamedTuple

FEW_ELEMENTS = 32
"""An output with fewer elements can match by chance."""


class Strictness(NamedTuple):
    widening: int = 1
    """Of the elements' tolerance. Where it is more than 1, rare large errors of the reference widen that too."""
    outliers: float = 0.0
    limits_spread: bool = True
    limits_bias: bool = True
    least_rtol: float = 0.0
