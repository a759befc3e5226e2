"""Finds the parameters of a kernel that decide how much work it does, by following values back through its TTIR."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

_VALUE = re.compile(r"%([\w$.-]+)(?:#(\d+))?")
_OPERATION = re.compile(r'\s*(?:(%[^=]*)= )?"?([a-z_]+\.[\w.]+)"?(.*)')
_RESULT = re.compile(r"%([\w$.-]+)(?::(\d+))?")
_BINDING = re.compile(r"%([\w$.-]+) = (%[\w$.#-]+)")

_STEERING_OPERANDS = {
    "tt.load": (0, 1),
    "tt.store": (0, 2),
    "tt.atomic_rmw": (0, 2),
    "tt.atomic_cas": (0,),
    "scf.if": (0,),
    "scf.condition": (0,),
}
"""Where the address, the mask or the condition stands."""
_STEERED_BY_ALL = ("tt.call", "cf.", "tt.descriptor_", "tt.experimental_descriptor_")
_OPAQUE = ("arith.sitofp", "arith.uitofp", "tt.load", "tt.atomic_")
"""A cost is counted on integers alone, so nothing is gained by knowing what went into these."""

Node = tuple[int, str, int]
"""The line that defines a value, its name, and which of that name's results it is. Regions use names again."""


class _Region(NamedTuple):
    operation: str
    results: list[Node]
    carried: list[Node]


class _Flow:
    def __init__(self) -> None:
        self.parameters: list[Node] = []
        self.sinks: list[Node] = []
        self.sources: defaultdict[Node, list[Node]] = defaultdict(list)
        self._defined_at: dict[str, int] = {}
        self._regions: list[_Region] = []
        self._number = 0

    def read(self, line: str) -> None:
        self._number += 1
        line = line.strip()
        if line.startswith("}"):
            if self._regions and not line.endswith("{"):
                self._regions.pop()
        elif line.startswith("^"):
            arguments = self._define([name for name, _ in _VALUE.findall(line)])
            if self._regions and self._regions[-1].operation == "scf.while":
                self._join(arguments, self._regions[-1].results)
        elif match := _OPERATION.match(line):
            region = self._operation(match[1] or "", match[2], match[3])
            if line.endswith("{"):
                self._regions.append(region)

    def _operation(self, assigned: str, operation: str, rest: str) -> _Region:
        if operation == "tt.func":
            parameters = self._define([name for name, _ in _VALUE.findall(rest)])
            if rest.startswith(" public"):
                self.parameters = parameters
            return _Region(operation, [], [])
        results = []
        for name, count in _RESULT.findall(assigned):
            self._define([name])
            results += [(self._number, name, index) for index in range(int(count or 1))]
        if operation == "scf.for":
            header, _, rest = rest.partition("iter_args")
            counter, _, bounds = header.partition(" = ")
            self.sinks += self._used(bounds)
            self._define([name for name, _ in _VALUE.findall(counter)])
        if operation in ("scf.for", "scf.while"):
            bindings = _BINDING.findall(rest)
            starts = self._used(" ".join(start for _, start in bindings))
            carried = self._define([name for name, _ in bindings])
            self._join(carried, starts)
            if operation == "scf.for":
                self._join(results, carried)
            return _Region(operation, results, carried)
        used = self._used(rest)
        if operation.startswith(_STEERED_BY_ALL):
            self.sinks += used
        self.sinks += [used[index] for index in _STEERING_OPERANDS.get(operation, ()) if index < len(used)]
        if operation == "scf.condition":
            self._join(self._regions[-1].results, used[1:])
        elif operation == "scf.yield":
            self._join(self._regions[-1].carried or self._regions[-1].results, used)
        elif not operation.startswith(_OPAQUE):
            for result in results:
                self.sources[result] += used
        return _Region(operation, results, [])

    def _define(self, names: list[str]) -> list[Node]:
        self._defined_at.update(dict.fromkeys(names, self._number))
        return [(self._number, name, 0) for name in names]

    def _used(self, text: str) -> list[Node]:
        return [(self._defined_at.get(name, 0), name, int(index or 0)) for name, index in _VALUE.findall(text)]

    def _join(self, targets: list[Node], sources: list[Node]) -> None:
        for target, source in zip(targets, sources):
            self.sources[target].append(source)


def steering_parameters(ttir: str) -> list[bool]:
    """For each parameter, whether it reaches an address, a mask, a branch or a trip count."""
    flow = _Flow()
    for line in ttir.splitlines():
        flow.read(line)
    reached, pending = set(flow.sinks), flow.sinks
    while pending:
        for source in flow.sources[pending.pop()]:
            if source not in reached:
                reached.add(source)
                pending.append(source)
    return [parameter in reached for parameter in flow.parameters]
