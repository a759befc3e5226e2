"""Kernels that are compiled or tuned again and again, and the argument that causes it. The warm-up counts here."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from mage_tui import text
from mage_tui.analysis.aggregate.grouping import row_key
from mage_tui.analysis.findings.scope import Scope
from mage_tui.analysis.launches.arrays import union
from mage_tui.analysis.launches.intervals import Intervals, covered, length, time_in
from mage_tui.analysis.names.short_names import kind_of
from mage_tui.records import Compilation, Tuning
from mage_tui.snapshot import Finding

LEAST_VALUES = 5
"""Of one argument. A model's layers have a few shapes, and each deserves its own code."""
LEAST_RECOMPILES = 3
"""By torch.compile, whose first is mostly its way of finding out which sizes vary."""
LEAST_SHARE = 0.05

_TITLES = {"recompiling": "Repeated compilation", "retuning": "Repeated autotuning"}

Event = TypeVar("Event", Compilation, Tuning)


class _Words(NamedTuple):
    rule: str
    evidence: str
    advice: str


class Repeated(NamedTuple):
    finding: Finding
    intervals: Intervals
    """The potential saving, which may lie outside the steady steps."""


def repeats(scope: Scope) -> Iterator[Repeated]:
    trace = scope.trace
    by_torch = [each for each in trace.compilations if each.compiler == "torch.compile"]
    # Inductor's names repeat from graph to graph, and its time is within torch.compile's.
    by_triton = [each for each in trace.compilations if each.compiler == "triton" and not each.tuning]
    groups: list[tuple[Sequence[Compilation | Tuning], _Words | None]] = [
        *((group, _recompiled_by_torch(group)) for group in _by_kernel(by_torch)),
        *((group, _recompiled(group)) for group in _by_kernel(by_triton) if kind_of(group[0].kernel) != "inductor"),
        *((group, _retuned(group)) for group in _by_kernel(trace.tunings) if kind_of(group[0].kernel) != "inductor"),
    ]
    for group, words in groups:
        if words is None:
            continue
        again = time_in(group[1:])
        whole_ns = length(union(*(np.concatenate(pair) for pair in zip(trace.spans, time_in(group), strict=True))))
        if length(again) >= LEAST_SHARE * whole_ns:
            rule, evidence, advice = words
            found = next((item for item in scope.trace.kernels.items() if item[1].full_name == group[0].kernel), None)
            name, key = (found[1].name, row_key(found[0])) if found else (group[0].kernel, None)
            evidence = f"{evidence.rstrip('.')}. All but the first took {text.duration(length(again))}."
            window_ns = (group[0].start_ns, int(again[1][-1]))
            yield Repeated(Finding(rule, _TITLES[rule], evidence, advice, length(again), name, key, window_ns), again)


def outside_ns(scope: Scope, repeated: Sequence[Repeated]) -> int:
    """How much of their time the judged spans lack."""
    if not repeated:
        return 0
    spent = union(*(np.concatenate([each.intervals[side] for each in repeated]) for side in (0, 1)))
    return length(spent) - int(covered(*spent, scope.spans).sum())


def _by_kernel(events: Sequence[Event]) -> list[list[Event]]:
    """Groups events by kernel, oldest first, from the process that spent longest: every rank compiles for itself."""
    groups: defaultdict[object, defaultdict[int, list[Event]]] = defaultdict(lambda: defaultdict(list))
    for each in sorted(events, key=lambda each: each.start_ns):
        # Many functions are called `forward`; torch.compile's key says where each is defined.
        is_function = isinstance(each, Compilation) and each.compiler == "torch.compile"
        groups[each.kernel, each.key if is_function else ()][each.pid].append(each)
    return [max(by_pid.values(), key=lambda own: sum(each.duration_ns for each in own)) for by_pid in groups.values()]


def _culprit(events: Sequence[Compilation | Tuning]) -> tuple[str, str] | None:
    """The arguments that take the most values, if those are many: their names, and a sentence."""
    values: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for each in events:
        for name, value in each.key:
            values[name][value] = None
    most = max(map(len, values.values()), default=0)
    if most < LEAST_VALUES:
        return None
    names = [name for name, taken in values.items() if len(taken) == most][:3]
    examples = ", ".join(list(values[names[0]])[:4])
    subject = f"{names[0]} takes" if len(names) == 1 else f"{' and '.join(names)} each take"
    return " and ".join(names), f"{subject} {text.count(most)} values ({examples}, …)."


def _is_one_key_again(events: Sequence[Compilation | Tuning]) -> bool:
    keys = {each.key for each in events}
    return all(keys) and len(events) >= LEAST_VALUES * len(keys)


def _recompiled(events: list[Compilation]) -> _Words | None:
    cached = sum(each.cached for each in events)
    evidence = f"It was compiled {text.count(len(events))} times"
    evidence += f" ({text.count(cached)} from the disk cache): " if cached else ": "
    if culprit := _culprit(events):
        names, sentence = culprit
        advice = f"Pass {names} as an ordinary argument, not a tl.constexpr, or round it up to a power of two and mask."
    elif _is_one_key_again(events):
        sentence = "its arguments stay the same, so the function itself is being recreated."
        advice = "Define the @triton.jit function once, at the top of its module."
    else:
        return None
    return _Words("recompiling", evidence + sentence, advice)


def _recompiled_by_torch(events: list[Compilation]) -> _Words | None:
    reasons = [each.reason for each in events if each.reason]
    if len(reasons) < LEAST_RECOMPILES:
        return None
    place = "".join(f", {name} {value}," for name, value in events[0].key)
    return _Words(
        "recompiling",
        f"torch.compile compiled it{place} {text.count(len(events))} times. Its last reason: {reasons[-1]}",
        "If a size varies, mark it with torch._dynamo.mark_dynamic or pass dynamic=True. If a Python value does, pass "
        "it as a tensor. TORCH_LOGS=recompiles lists every reason.",
    )


def _retuned(events: list[Tuning]) -> _Words | None:
    evidence = f"It was autotuned {text.count(len(events))} times: "
    if culprit := _culprit(events):
        names, sentence = culprit
        advice = f"Take {names} out of the autotuner's key, or key on it rounded up to a power of two."
    elif _is_one_key_again(events):
        sentence = "its key stays the same, so the autotuner itself is being recreated."
        advice = "Apply @triton.autotune once, at the top of the module."
    else:
        return None
    winners = {each.winner for each in events}
    if None not in winners:
        sentence += (
            " One configuration won every time." if len(winners) == 1 else f" {len(winners)} configurations won."
        )
    return _Words("retuning", evidence + sentence, advice)
