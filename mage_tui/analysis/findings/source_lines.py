"""Ties kernels that run one after another to the few lines of source that they come from."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from mage_tui.analysis.findings.op_times import is_backward
from mage_tui.analysis.launches.arrays import Array, run_starts
from mage_tui.analysis.trace.window import Trace
from mage_tui.records import Op

MOST_LINES_APART = 3
"""Farther lines are taken for another function, such as the one that adds the residual before a norm."""


def _site(op: Op | None) -> tuple[str, int] | None:
    """Returns an op's file and line. Where those were not recorded, its module's class stands in, at line 0."""
    if op and op.file and op.line:
        return op.file, op.line
    return (op.module, 0) if op and op.module else None


class SourceSpan(NamedTuple):
    file: str
    first_line: int
    last_line: int
    helpers: "tuple[SourceSpan, ...]" = ()
    """Those of the functions that it calls in the middle of its passes."""

    def __str__(self) -> str:
        lines = f":{self.first_line}" + f"-{self.last_line}" * (self.last_line > self.first_line)
        return self.file.rpartition("/")[2] + lines if self.first_line else self.file

    def has_near(self, op: Op) -> bool:
        """A layer's first or last line may make no pass, as where it is a matrix product."""
        if any(helper.has_near(op) for helper in self.helpers):
            return True
        site = _site(op)
        return site is not None and site[0] == self.file and self.first_line - 1 <= site[1] <= self.last_line + 1

    def forward_ops(self, trace: Trace) -> list[Op]:
        """Lists the forward ops by line, and within a line in order of first launch."""
        ops = (trace.variants[each][2].op for each in sorted(trace.variants))
        return sorted(
            (op for op in ops if op and self.has_near(op) and not is_backward(op)), key=lambda op: op.line or 0
        )


def source_spans(trace: Trace, variants: Array, runs: Array) -> tuple[list[SourceSpan], Array]:
    """Returns the spans, and each launch's index in them, or -1 if unknown. `runs` numbers the launches' sequences."""
    present, variant_of = np.unique(variants, return_inverse=True)
    ops = [trace.variants[each][2].op for each in present.tolist()]
    known = list(map(_site, ops))
    lines = sorted(set(filter(None, known)))
    numbers: dict[tuple[str, int] | None, int] = {line: number for number, line in enumerate(lines)}
    line_of = np.array([numbers.get(each, -1) for each in known])[variant_of]

    follows = (np.diff(runs) == 0) & (line_of[:-1] >= 0) & (line_of[1:] >= 0)
    joins_previous = np.zeros(len(lines), bool)
    for pair in np.unique(line_of[:-1][follows] * len(lines) + line_of[1:][follows]).tolist():
        low, high = sorted(divmod(pair, len(lines)))
        if lines[low][0] == lines[high][0] and lines[high][1] - lines[low][1] <= MOST_LINES_APART:
            joins_previous[low + 1 : high + 1] = True

    spans: list[SourceSpan] = []
    for (file, line), joins in zip(lines, joins_previous, strict=True):
        spans.append(spans.pop()._replace(last_line=line) if joins else SourceSpan(file, line, line))
    span_of = np.append(np.cumsum(~joins_previous) - 1, -1)[line_of]
    is_forward = np.array([op is not None and not is_backward(op) for op in ops], bool)[variant_of]
    for helper, caller in _helpers(span_of[is_forward], runs[is_forward]).items():
        spans[caller] = spans[caller]._replace(helpers=(*spans[caller].helpers, spans[helper]))
        span_of[span_of == helper] = caller
    return spans, span_of


def _helpers(span_of: Array, runs: Array) -> dict[int, int]:
    """Finds the spans whose passes mostly lie between two passes of one other span, and returns that for each."""
    visits = run_starts(runs * (span_of.max(initial=0) + 2) + span_of)
    spans, runs = span_of[visits], runs[visits]
    is_inside = (spans[:-2] == spans[2:]) & (runs[:-2] == runs[2:]) & (spans[2:] >= 0) & (spans[1:-1] >= 0)
    pairs, totals = (
        Counter(zip(spans[1:-1][is_inside].tolist(), spans[2:][is_inside].tolist(), strict=True)),
        Counter(spans.tolist()),
    )
    callers: dict[int, int] = {}
    # Between two calls of a helper, its caller looks like a helper too, but less often.
    for (helper, caller), count in pairs.most_common():
        if 2 * count > totals[helper] and caller not in callers and helper not in callers.values():
            callers[helper] = caller
    return callers
