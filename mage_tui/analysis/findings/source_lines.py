"""Ties kernels that run one after another to the few lines of source that they come from."""

from typing import NamedTuple

import numpy as np

from mage_tui.analysis.launches.arrays import Array
from mage_tui.analysis.trace.window import Trace
from mage_tui.records import Op

MOST_LINES_APART = 3
"""Farther lines are taken for another function, such as the one that adds the residual before a norm."""


class SourceSpan(NamedTuple):
    file: str
    first_line: int
    last_line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.first_line}" + f"-{self.last_line}" * (self.last_line > self.first_line)

    def has_near(self, op: Op | None) -> bool:
        """A layer's first or last line may make no pass, as where it is a matrix product."""
        return op is not None and op.file == self.file and op.line in range(self.first_line - 1, self.last_line + 2)

    def forward_ops(self, trace: Trace) -> list[str]:
        """Lists the forward ops by line, and within a line in order of first launch."""
        ops = (trace.variants[each][2].op for each in sorted(trace.variants))
        near = [op for op in ops if op and not op.backward and self.has_near(op)]
        return [op.name for op in sorted(near, key=lambda op: op.line or 0)]


def source_spans(trace: Trace, variants: Array, runs: Array) -> tuple[list[SourceSpan], Array]:
    """Returns the spans, and each launch's index in them, or -1 if unknown. `runs` numbers the launches' sequences."""
    present, variant_of = np.unique(variants, return_inverse=True)
    ops = [trace.variants[each][2].op for each in present.tolist()]
    known = [(op.file, op.line) if op and op.file and op.line else None for op in ops]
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
    return spans, np.append(np.cumsum(~joins_previous) - 1, -1)[line_of]
