"""95% intervals of estimated totals, from the spread between windows."""

import math
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.launches.arrays import Array

_STUDENT = (12.71, 4.30, 3.18, 2.78, 2.57)
"""The 97.5th percentile of Student's t, from one degree of freedom up."""


class Spread(NamedTuple):
    """The windows that stand for more than themselves."""

    weights: Array
    progress: Array
    groups: Array
    """Windows are alike if they are one process's, and have one measure of progress."""
    doubts: Array
    """The share by which each weight may be off, in a way that no spread shows."""

    def margin(self, amounts: Array) -> float | None:
        """Returns half the interval of the weighted sum of an amount for each window. One window has no spread."""
        if len(amounts) < 2:
            return None if len(amounts) else 0.0
        weights, progress, groups, doubts = self
        counts, unseen = np.bincount(groups), (weights - 1) * amounts
        rates = np.bincount(groups, unseen) / np.bincount(groups, (weights - 1) * progress)
        squares = np.bincount(groups, weights * (weights - 1) * (amounts - rates[groups] * progress) ** 2)
        margins = [
            _student(count - 1) * math.sqrt(square * count / (count - 1)) if count > 1 else extrapolated
            for count, square, extrapolated in zip(counts.tolist(), squares, np.bincount(groups, unseen), strict=True)
        ]
        return math.hypot(*margins) + float(unseen @ doubts)


def _student(freedom: int) -> float:
    return _STUDENT[freedom - 1] if freedom <= len(_STUDENT) else 1.96 + 2.4 / freedom + 3.2 / freedom**2
