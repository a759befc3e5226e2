"""Reads the spec of `tensor_join`, which is written as for `einsum`."""

import functools
import itertools
from collections import Counter

from mage_tui.kernels.arguments import BadArgument

Labels = tuple[str, ...]
"""A tensor's axes. Those of an ellipsis are numbered from its right, so that they broadcast."""


@functools.lru_cache(maxsize=1024)
def parse(spec: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """The labels of each operand, and of the result."""
    left, arrow, right = "".join(spec.split()).partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise _bad(spec, f"names {len(terms)} tensors, but {len(ranks)} were given")
    operands = tuple(
        _labels(spec, term, rank - len(term.replace("...", ""))) for term, rank in zip(terms, ranks, strict=True)
    )
    for term, labels, rank in zip(terms, operands, ranks, strict=True):
        if len(labels) != rank:
            raise _bad(spec, f"has {term!r} for a tensor of {rank} dimensions")
    counts = Counter(itertools.chain(*operands))
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    result = _labels(spec, right, sum(label.isdigit() for label in counts))
    for label in result:
        if label not in counts or result.count(label) > 1:
            raise _bad(spec, f"has {label!r} {'twice in' if label in counts else 'only in'} its result")
    return operands, result


def _labels(spec: str, term: str, spare_axes: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    if stray := next((each for each in before + after if not each.isalpha()), None):
        raise _bad(spec, f"has {stray!r}, where only letters and one '...' are allowed")
    return (*before, *(map(str, range(spare_axes, 0, -1)) if ellipsis else ()), *after)


def _bad(spec: str, problem: str) -> BadArgument:
    return BadArgument(f"tensor_join: the spec {spec!r} {problem}.")
