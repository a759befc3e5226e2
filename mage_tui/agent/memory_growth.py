"""Tells steady growth of memory from warm-up, noise and single jumps. The agent and the analysis share it."""

from __future__ import annotations

from collections.abc import Sequence

WARM_UP_STEPS = 2
FEWEST_POINTS = 8
LEAST_BYTES_PER_STEP = 64 << 10


def growth_per_step(points: Sequence[tuple[int, int]]) -> float | None:
    """Returns the bytes gained per step, given (step, allocated bytes): 0 if steady, and None if there are too few."""
    points = [point for point in points if point[0] > WARM_UP_STEPS]
    if len(points) < FEWEST_POINTS:
        return None
    drops = sorted(points[at - 1][1] - points[at][1] for at in range(1, len(points)))
    # The second largest, since one drop may be something that was freed once.
    noise = max(drops[-2], 0)
    count = len(points)
    while count >= FEWEST_POINTS:
        latest = points[-count:]
        if (slope := _slope(latest, noise)) >= LEAST_BYTES_PER_STEP and not _has_stopped(latest):
            return slope
        count //= 2
    return 0.0


def _slope(points: Sequence[tuple[int, int]], noise: int) -> float:
    """Returns the slope of the lowest points of four quarters, if each is higher by a like amount, or else 0."""
    edges = [len(points) * quarter // 4 for quarter in range(5)]
    floors = [min(points[edges[at] : edges[at + 1]], key=lambda point: point[1]) for at in range(4)]
    slopes = sorted((floors[at + 1][1] - floors[at][1]) / max(floors[at + 1][0] - floors[at][0], 1) for at in range(3))
    rise = floors[3][1] - floors[0][1]
    if slopes[0] * 3 < slopes[1] or rise <= 2 * noise:
        return 0.0
    # The median leaves out a jump on top of the growth.
    return slopes[1] if slopes[2] > 2 * slopes[1] else rise / max(floors[3][0] - floors[0][0], 1)


def _has_stopped(points: Sequence[tuple[int, int]]) -> bool:
    """Whether the latest new high is much longer ago than any wait for one before."""
    highest, latest, longest_wait = points[0][1], 0, 0
    for at, (_, allocated) in enumerate(points):
        if allocated > highest:
            highest, latest, longest_wait = allocated, at, max(longest_wait, at - latest)
    return len(points) - 1 - latest > 2 * longest_wait + 1
