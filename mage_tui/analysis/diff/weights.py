"""Brings two runs of any length to one unit: a step, or else the work of the old run.

Without steps, a kernel that both runs have is priced per call. One that is new has no old calls to be priced at, and
one that is called less may have been fused or may only have had a shorter run. For those, the kernels that take turns
with it in the same loop tell how many times as often that loop went round: its pace.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mage_tui.analysis.diff.samples import Sample
from mage_tui.analysis.diff.shape_pairs import Part
from mage_tui.analysis.launches.arrays import grouped

FEWEST_IN_A_LOOP = 3
PACE_SLACK = 0.05
"""A warm-up of fixed length, or a last round cut short, puts a kernel's calls a little off its loop's pace."""
LEAST_REACH = 0.25
"""Of the longest interval over which any part of a loop is called."""
LEAST_TELLING_SHARE = 0.05
"""Of the time of the kernels that came or went. A smaller one may not run in every round."""


class Paces(NamedTuple):
    main: float
    """That of the loop with the most GPU time."""
    guess: tuple[int, int] | None
    """The rounds in each run, where a loop was replaced whole and they differ: no kernel vouches for these."""
    dissenter: Part | None = None
    """The rarest kernel of a loop that is taken to have run longer, if it has just as many calls as before."""


def weigh_by_step(parts: Sequence[Part], old_steps: int, new_steps: int) -> None:
    for own in grouped(parts, lambda part: part.kernel).values():
        for part in own:
            part.old_weight, part.new_weight = _calls(part.old) / old_steps, _calls(part.new) / new_steps
        if _is_drawn(own):
            old_calls, new_calls = sum(part.old_weight for part in own), sum(part.new_weight for part in own)
            like_calls = sum(part.old_weight for part in own if part.is_like)
            for part in own:
                mix = part.old_weight / like_calls if part.is_like else 0
                part.old_weight, part.new_weight = mix * old_calls, mix * new_calls


def _is_drawn(own: Sequence[Part]) -> bool:
    """Whether a kernel's shapes vary from step to step, among shapes that one run mostly shares with the other."""
    if any(not part.is_like and part.pooled_shapes == 1 and part.old_weight + part.new_weight >= 1 for part in own):
        return False
    if not math.isclose(sum(part.old_weight for part in own), sum(part.new_weight for part in own)):
        # A call that came or went may cost anything, and is not priced at the others' time.
        return False
    if all(part.old_weight.is_integer() and part.new_weight.is_integer() and part.pooled_shapes == 1 for part in own):
        return False
    like, unlike = [part for part in own if part.is_like], [part for part in own if not part.is_like]
    return bool(like) and (
        sum(part.old_weight for part in like) >= sum(part.old_weight for part in unlike)
        or sum(part.new_weight for part in like) >= sum(part.new_weight for part in unlike)
    )


def weigh_by_call(parts: Sequence[Part]) -> Paces:
    loose: list[Part] = []
    paces: list[tuple[int, float]] = []
    dissenter = None
    *loops, rest = _loops(parts)
    for loop in (*loops, rest):
        if loop is rest:
            # Where the runs differ in length, a shape that comes only once says that one of them went further.
            is_as_long = all(pace == 1 for _, pace in paces)
            lasting = [part for part in loop if is_as_long or part.is_like or not part.is_shared]
        else:
            lasting = _lasting(loop)
        for part in loop:
            if part.is_like:
                part.old_weight = part.new_weight = _calls(part.old)
        if anchors := _anchors(lasting) or _anchors(loop):
            pace = _pace(anchors, lasting)
            _weigh_loop(lasting, anchors, pace)
            paces.append((sum(each.time_ns for each in anchors), pace))
            if pace > 1 + PACE_SLACK and loop is not rest:
                dissenter = dissenter or _dissenter(anchors, loop)
        else:
            loose += loop
    guess = _weigh_loose(loose)
    if guess:
        paces.append((sum(part.old.total_ns for part in loose if part.old), guess[1] / guess[0]))
    return Paces(max(paces, default=(0, 1.0))[1], guess if guess and guess[0] != guess[1] else None, dissenter)


@dataclass(frozen=True)
class _Anchor:
    """A kernel's calls in one loop, on the shapes that both runs have."""

    kernel: int
    old_calls: int
    new_calls: int
    time_ns: int

    def keeps(self, pace: float) -> bool:
        expected = self.old_calls * pace
        slack = 0 if pace == 1 else PACE_SLACK * expected + min(max(pace, 1), expected / 4)
        return abs(self.new_calls - expected) <= slack


def _calls(sample: Sample | None) -> int:
    return sample.calls if sample else 0


def _loops(parts: Sequence[Part]) -> list[list[Part]]:
    """Parts are in one loop if their calls mingle in either run. Those that hardly repeat make one more."""
    leader = list(range(len(parts)))

    def lead(index: int) -> int:
        while leader[index] != index:
            leader[index] = index = leader[leader[index]]
        return index

    for side in ([part.old for part in parts], [part.new for part in parts]):
        spans = [(each.span, at) for at, each in enumerate(side) if each and each.span and _repeats(each)]
        reach, first = -1, 0
        for (start, end), at in sorted(spans):
            if start > reach:
                first = at
            leader[lead(at)], reach = lead(first), max(reach, end)
    loops = grouped(range(len(parts)), lambda at: lead(at) if _repeats(parts[at].old, parts[at].new) else None)
    rest = [parts[at] for at in loops.pop(None, [])]
    found = [[parts[at] for at in loop] for loop in loops.values()]
    # A new run of a round or two: what is new in it belongs to those rounds.
    for loop in found:
        if (like := [part for part in loop if part.is_like]) and not any(_repeats(part.new) for part in like):
            loop += [part for part in rest if part.old is None]
            rest = [part for part in rest if part.old is not None]
    return [*found, rest]


def _repeats(*samples: Sample | None) -> bool:
    return max(map(_calls, samples)) >= FEWEST_IN_A_LOOP


def _lasting(loop: Sequence[Part]) -> list[Part]:
    """Leaves out the shapes that a loop only passes through, as a decoder does: their calls say nothing of its pace."""

    def reach(sample: Sample | None) -> int:
        return sample.span[1] - sample.span[0] if sample and sample.span else 0

    least_old, least_new = (LEAST_REACH * max(reach(getattr(part, side)) for part in loop) for side in ("old", "new"))
    return [
        part
        for part in loop
        if not part.is_shared
        or (part.old and reach(part.old) >= least_old)
        or (part.new and reach(part.new) >= least_new)
    ]


def _anchors(loop: Sequence[Part]) -> list[_Anchor]:
    return [
        _Anchor(
            own[0].kernel,
            sum(_calls(part.old) for part in own),
            sum(_calls(part.new) for part in own),
            sum(part.old.total_ns for part in own if part.old),
        )
        for own in grouped((part for part in loop if part.is_like), lambda part: part.kernel).values()
    ]


def _rounds(parts: Sequence[Part]) -> tuple[int, int] | None:
    """Estimates each run's iterations where kernels were replaced, assuming that the rarest runs once in each."""

    def rarest(samples: list[Sample]) -> int:
        least_ns = min(LEAST_TELLING_SHARE, 1 / len(samples)) * sum(each.total_ns for each in samples)
        return min((each.calls for each in samples if each.total_ns >= least_ns), default=samples[0].calls)

    gone = [part.old for part in parts if part.old and not part.new]
    added = [part.new for part in parts if part.new and not part.old]
    return (rarest(gone), rarest(added)) if gone and added else None


def _witnesses(anchors: Sequence[_Anchor], loop: Sequence[Part]) -> Iterator[_Anchor]:
    yield from anchors
    if rounds := _rounds([part for part in loop if not part.is_shared]):
        yield _Anchor(-1, *rounds, 0)


def _pace(anchors: Sequence[_Anchor], loop: Sequence[Part]) -> float:
    """Estimates the ratio of the runs' lengths by vote, favouring the rarest kernel and equal lengths."""
    rarest = _Anchor(-1, min(each.old_calls for each in anchors), min(each.new_calls for each in anchors), 0)
    witnesses = list(_witnesses(anchors, loop))

    def support(pace: float) -> tuple[float, int]:
        agreeing = [each for each in witnesses if each.keeps(pace)]
        return len(agreeing) + rarest.keeps(pace) + 1.5 * (pace == 1), sum(each.time_ns for each in agreeing)

    top = sorted(witnesses, key=lambda each: -each.time_ns)
    return max(list(dict.fromkeys(each.new_calls / each.old_calls for each in top))[:32], key=support)


def _dissenter(anchors: Sequence[_Anchor], loop: Sequence[Part]) -> Part | None:
    """More layers under the same head look like more rounds, but for the head."""
    rounds = min(each.old_calls for each in anchors)
    steady = {each.kernel for each in anchors if each.old_calls == each.new_calls == rounds}
    return next((part for part in loop if part.kernel in steady), None)


def _weigh_loop(loop: Sequence[Part], anchors: Sequence[_Anchor], pace: float) -> None:
    agreeing = {each.kernel for each in _witnesses(anchors, loop) if each.keeps(pace)}
    is_vouched_for = pace == 1 or len(agreeing) > 1
    rounds = min(each.old_calls for each in anchors)
    for own in grouped(loop, lambda part: part.kernel).values():
        kernel, unlike = own[0].kernel, [part for part in own if not part.is_like]
        is_reshaped = any(part.old for part in unlike) and any(part.new for part in unlike)
        for part in own:
            old_calls, new_calls = _calls(part.old), _calls(part.new) / pace
            if part.is_like:
                is_called_otherwise = is_vouched_for and kernel not in agreeing and not is_reshaped
                new_calls = new_calls if is_called_otherwise else old_calls
            elif part.is_shared:
                # A use of the kernel that came or went, as against data of other sizes.
                is_regular = part.pooled_shapes == 1 and old_calls + new_calls >= rounds / 2
                if is_reshaped or not is_regular or not agreeing - {kernel}:
                    continue
            part.old_weight, part.new_weight = old_calls, new_calls


def _weigh_loose(loose: Sequence[Part]) -> tuple[int, int] | None:
    """Loops that have nothing in common with the other run. If both have some, those stand for each other."""
    has_gone, has_added = (any(not part.is_shared and getattr(part, side) for part in loose) for side in ("old", "new"))
    counted = []
    for own in grouped(loose, lambda part: part.kernel).values():
        is_replaced = all(part.old for part in own) and has_added
        is_replacement = all(part.new for part in own) and has_gone
        if not own[0].is_shared or is_replaced or is_replacement:
            counted += own
    rounds = _rounds([part for part in counted if _repeats(part.old, part.new)]) or _rounds(counted)
    for part in counted:
        part.old_weight = _calls(part.old)
        is_paced = rounds is not None and (_repeats(part.new) or rounds[1] < FEWEST_IN_A_LOOP)
        part.new_weight = _calls(part.new) * (rounds[0] / rounds[1] if rounds and is_paced else 1)
    return rounds
