"""Puts a comparison together."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from mage_tui import text
from mage_tui.analysis.diff.conditions import cautions, gpu_names, lost_launches, ncu_filters
from mage_tui.analysis.diff.groups import group_changes
from mage_tui.analysis.diff.kernel_change import MOST_UNLIKE, kernel_change, ranked, time_in_both_ns
from mage_tui.analysis.diff.matching import match_kernels
from mage_tui.analysis.diff.noise import difference, drift_share
from mage_tui.analysis.diff.run_summary import Profile, Stepped, with_loops, with_same_steps
from mage_tui.analysis.diff.sampled_runs import could_be_missed, sampling_cautions, without_stalls
from mage_tui.analysis.diff.samples import Sample, pooled
from mage_tui.analysis.diff.shape_pairs import Part, parts_of
from mage_tui.analysis.diff.step_time import stall_difference, step_difference
from mage_tui.analysis.diff.weights import PACE_SLACK, Paces, weigh_by_call, weigh_by_step
from mage_tui.errors import MageError
from mage_tui.masking import is_same_command
from mage_tui.records import Clock, clocks
from mage_tui.snapshot import Grouping, OpGrouping, Query
from mage_tui.snapshot.comparison import Caution, Comparison, Difference, Metric, Side, broke_off

LEAST_MENTIONED = 0.02
_NAME_YOUR_STEPS = "Mark each iteration with an NVTX range, and give its name to --step."
GPU_CLOCK: Clock = "cupti"


def clock_family(clock: Clock) -> Clock:
    """The clock that stands for all those whose times can be compared with this one's."""
    return GPU_CLOCK if clocks.traits(clock).sees_idle_time else clock


def compare(old: Profile, new: Profile, query: Query = Query(), by: Metric | None = None) -> Comparison:
    """Compares two runs. Without `by`, it goes by step time if both have steps, and otherwise by GPU time."""
    old, new = with_loops(old, new, is_asked=by == "step")
    if by == "step" and not (old.steps and new.steps) and query.step is None:
        which = "the new run has none" if old.steps else "the old run has none" if new.steps else "neither run has any"
        raise MageError(
            f"Comparing by step time needs steps that cover most work, and {which}.", _NAME_YOUR_STEPS, "no_steps"
        )
    old, new = without_stalls(*with_same_steps(old, new))
    warnings = list(cautions(old, new))
    family = _common_family(old, new)
    if family is None or (query.step is not None and not (old.steps and new.steps)):
        return _unranked(old, new, query, warnings)
    steps = (old.steps, new.steps) if old.steps and new.steps else None
    runs: Sequence[Profile | Stepped] = steps or (old, new)
    olds, news = ([each for each in run.samples if clock_family(each.kernel.clock) == family] for run in runs)
    warnings += _on_clocks(family, len(olds) + len(news) < sum(len(run.samples) for run in runs))

    pairs = match_kernels(olds, news)
    by_kernel = [parts_of(number, *pair) for number, pair in enumerate(pairs)]
    missed = could_be_missed([part for own in by_kernel for part in own], old, new)
    warnings += sampling_cautions(old, new, missed)
    if left := set(missed):
        kept = [(pair, [part for part in own if part not in left]) for pair, own in zip(pairs, by_kernel, strict=True)]
        pairs, by_kernel = [pair for pair, own in kept if own], [own for _, own in kept if own]
    parts = [part for own in by_kernel for part in own]
    if steps:
        weigh_by_step(parts, steps[0].count, steps[1].count)
        paces, total = None, difference(parts, by_step=True)
        uncounted = _left_out_of_steps(parts, total, steps[0].count, steps[1].count)
    else:
        paces = weigh_by_call(parts)
        total, uncounted = difference(parts), _left_out_of_calls(by_kernel, paces.main)
    if lacking := list(_on_ops(query.group, olds, news)):
        query, warnings = replace(query, group="name"), warnings + lacking
    if query.group == "name":
        both = zip(pairs, by_kernel, strict=True)
        kernels = [kernel_change(*pair, own, total.old_ns, bool(steps)) for pair, own in both]
    else:
        kernels = group_changes(parts, query.group, total.old_ns, by_step=bool(steps))

    if not steps and (old.sampled or new.sampled):
        kernels = [replace(each, is_sampled=True) for each in kernels]

    left_out = max(_unlike_shares(parts, counted=False))
    warnings += _on_coverage(left_out, steps, paces, parts)
    has_total = total.old_ns > 0 and total.new_ns > 0
    is_alike = has_total and (bool(steps) or left_out <= MOST_UNLIKE)
    step_time = step_difference(steps[0].time, steps[1].time, drift_share(parts)) if steps and has_total else None
    return Comparison(
        old=_side(old, olds, steps and steps[0]),
        new=_side(new, news, steps and steps[1]),
        query=query,
        basis="step" if steps else "call",
        total=total if has_total else None,
        obstacle=_obstacle(old, new, parts, total, is_alike, paces) or lost_launches(old, new),
        kernels=ranked(kernels if has_total else [replace(each, effect=None) for each in kernels]),
        warnings=tuple(warnings),
        notes=tuple(_notes(old, new, paces)),
        left_out=uncounted,
        step_time=step_time,
        stall_time=stall_difference(steps[0].time, steps[1].time) if steps and has_total else None,
        by="step" if step_time and by != "gpu" else "gpu",
        mix_ns=steps[1].gpu_ns - steps[0].gpu_ns - total.change_ns if steps else 0,
    )


def _common_family(old: Profile, new: Profile) -> Clock | None:
    calls = [Counter[Clock](), Counter[Clock]()]
    for counter, run in zip(calls, (old, new), strict=True):
        for sample in run.samples:
            counter[clock_family(sample.kernel.clock)] += sample.calls
    return next((family for family, _ in (calls[0] & calls[1]).most_common()), None)


def _side(profile: Profile, samples: Sequence[Sample], steps: Stepped | None) -> Side:
    calls, total_ns = sum(each.calls for each in samples), sum(each.total_ns for each in samples)
    side = Side(profile.session, gpu_names(profile), calls, total_ns, is_sampled=bool(profile.sampled))
    if memory := profile.memory:
        allocated, reserved = memory.peak_allocated_bytes, memory.peak_reserved_bytes
        side = replace(side, peak_allocated_bytes=allocated, peak_reserved_bytes=reserved)
    return replace(side, steps=steps.count, step_ns=steps.median_ns) if steps else side


def _unranked(old: Profile, new: Profile, query: Query, warnings: list[Caution]) -> Comparison:
    """The calls and the changes still hold."""
    kernels = []
    for number, pair in enumerate(match_kernels(old.samples, new.samples)):
        found = kernel_change(*pair, parts_of(number, *pair), 0, False)
        shapes = tuple(replace(each, old_call_ns=None, new_call_ns=None, verdict="unranked") for each in found.shapes)
        kernels.append(replace(found, verdict="unranked", old_call_ns=None, new_call_ns=None, shapes=shapes))
    kernels.sort(key=lambda each: -each.old_calls - each.new_calls)
    sides = _side(old, old.samples, None), _side(new, new.samples, None)
    why = _why_unranked(old, new, query)
    return Comparison(*sides, replace(query, group="name"), "call", None, why, tuple(kernels), tuple(warnings))


def _why_unranked(old: Profile, new: Profile, query: Query) -> str:
    runs = (("old", old), ("new", new))
    if empty := [word for word, run in runs if not run.samples]:
        where = "" if query.window_ns is None and query.range is None else " in the selected part"
        return f"{'Neither run has any' if len(empty) > 1 else f'The {empty[0]} run has no'} launches{where}."
    if _common_family(old, new) is not None:
        word = next(word for word, run in runs if run.steps is None)
        return f"The {word} run has no complete range '{query.step}' that launched anything, so it has no steps."
    before, after = (clocks.traits(run.samples[0].kernel.clock).description for run in (old, new))
    return f"The old run was timed by {before}, and the new one by {after}. Record both in the same way."


def _unlike_shares(parts: Sequence[Part], *, counted: bool) -> list[float]:
    """Returns the share of each run's time in kernels that both have, but on shapes that the other lacks."""
    unlike = [part for part in parts if part.is_shared and not part.is_like]
    unlike = [part for part in unlike if bool(part.old_weight or part.new_weight) == counted]
    return [
        sum(time_in_both_ns(part) for part in unlike if getattr(part, side))
        / max(1, sum(sample.total_ns for part in parts if (sample := getattr(part, side))))
        for side in ("old", "new")
    ]


def _on_ops(group: Grouping, olds: Sequence[Sample], news: Sequence[Sample]) -> Iterator[Caution]:
    for word, samples in (("old", olds), ("new", news)) if group in get_args(OpGrouping) else ():
        if not any(variant.op_shares for each in samples for variant, _, _ in each.members):
            yield Caution("ops", f"The {word} run has no ops, so the rows are kernels and not {group}s.")


def _on_clocks(family: Clock, has_others: bool) -> Iterator[Caution]:
    clock = clocks.traits(family).description
    if family != GPU_CLOCK:
        yield Caution(family, f"Both runs were timed by {clock}. An ordinary run may differ.")
    if has_others:
        yield Caution("back end", f"Kernels that were not timed by {clock}, are left out.")


def _on_coverage(
    left_out: float, steps: tuple[Stepped, Stepped] | None, paces: Paces | None, parts: Sequence[Part]
) -> Iterator[Caution]:
    unlike = "of a run's GPU time is on shapes that the other lacks"
    if left_out >= LEAST_MENTIONED:
        yield Caution("shapes", f"{left_out:.0%} {unlike}, and is left out of the total.")
    # A shape that only came or only went is the program's doing.
    if steps and (reshaped := min(_unlike_shares(parts, counted=True))) >= LEAST_MENTIONED:
        yield Caution("shapes", f"{reshaped:.0%} {unlike}, so the steps do different work.")
    if steps and (outside := max(each.outside for each in steps)) >= 5 * LEAST_MENTIONED:
        yield Caution("steps", f"{outside:.0%} of a run's GPU time after warm-up is outside any step, and is excluded.")
    if steps and abs(steps[1].between_ns - steps[0].between_ns) > LEAST_MENTIONED * steps[0].time.mean_ns:
        between = f"{text.duration(steps[0].between_ns)} → {text.duration(steps[1].between_ns)}"
        yield Caution("steps", f"The time between steps changed ({between}). To count it, widen the range of --step.")
    if steps and steps[0].origin != steps[1].origin:
        yield Caution("steps", f"A step was {steps[0].origin}, and is now {steps[1].origin}.")
    if steps and steps[0].processes != steps[1].processes:
        yield Caution("processes", f"{steps[0].processes} processes took steps, and now {steps[1].processes} do.")
    if paces and paces.guess:
        before, after = paces.guess
        guess = f"its iterations are estimated from the least-called kernels: {before:,} → {after:,}"
        other = f"If the runs did the same work, the change is {_unpaced(parts, only_new=True).change or 0:+.1%}"
        yield Caution("length", f"A loop has no kernel that both runs share, so {guess}. {other}. {_NAME_YOUR_STEPS}")
    if paces and paces.dissenter:
        name = text.printable(paces.dissenter.either.kernel.name)
        guess = f"The new run is assumed to be longer, though {name} is called just as often as before"
        other = f"If the runs had equal iterations, the change is {_unpaced(parts, only_new=False).change or 0:+.1%}"
        yield Caution("length", f"{guess}. {other}. {_NAME_YOUR_STEPS}")


def _unpaced(parts: Sequence[Part], *, only_new: bool) -> Difference:
    """With the new run's calls as they were: of the parts that the old run lacks, or of all that are counted."""
    return difference(
        [
            replace(part, new_weight=part.new.calls)
            if part.new and part.new_weight and not (only_new and part.old)
            else part
            for part in parts
        ]
    )


def _obstacle(
    old: Profile, new: Profile, parts: Sequence[Part], total: Difference, is_alike: bool, paces: Paces | None
) -> str | None:
    if not is_alike:
        return "The runs have too little in common: most of their time is on different shapes. Use the same shapes."
    was_cut_short = (old.session.status, new.session.status) == ("finished", "killed") and paces is not None
    lacks_kernels = any(part.old and not part.is_shared for part in parts)
    if broke_off(new.session) or new.session.status == "running" or (was_cut_short and lacks_kernels):
        return f"The new run has not finished: its status is {text.state(new.session)}."
    if len({ncu_filters(each.session) for each in (old, new)} - {None}) > 1:
        return "ncu measured different launches. Give both the same --kernel, --launch-limit and --launch-skip."
    if paces and not any(part.is_shared for part in parts) and not is_same_command(old.session, new.session):
        return f"The runs share neither their command nor a kernel. {_NAME_YOUR_STEPS}"
    if (
        paces
        and (paces.guess or paces.dissenter)
        and _unpaced(parts, only_new=bool(paces.guess)).verdict != total.verdict
    ):
        return f"The verdict depends on how many iterations each run made, which is unknown. {_NAME_YOUR_STEPS}"
    return None


def _notes(old: Profile, new: Profile, paces: Paces | None) -> Iterator[str]:
    if old.steps and new.steps:
        each = (
            " GPU times are means over the processes, and step time is the slowest's."
            if new.steps.processes > 1
            else ""
        )
        counts = f"{old.steps.count:,} in the old run and {new.steps.count:,} in the new"
        yield f"Compared per step ({new.steps.origin}), excluding warm-up: {counts}.{each}"
    else:
        which = "only the old run has" if old.steps else "only the new run has" if new.steps else "there are no"
        yield f"Compared per call, since {which} steps. Totals are for the work of the old run."
    if paces and not paces.guess and abs(paces.main - 1) > PACE_SLACK:
        yield (f"The new run made {paces.main:.3g} times as many calls, so it counts as longer, not as a regression.")
    for word, run in (("Old", old), ("New", new)):
        if paces is None and run.steps:
            yield from (f"{word} run: {note}" for note in (*run.steps.time.notes, *run.steps.notes))
        if paces is None or not run.is_exact:
            yield from (f"{word} run: {note}" for note in run.notes)


def _left_out_of_calls(by_kernel: Sequence[Sequence[Part]], pace: float) -> Difference | None:
    """The time on shapes that only one run has. It is no part of the total, but a gate must not overlook it."""
    parts = []
    for own in by_kernel:
        uncounted = [part for part in own if not (part.is_like or part.old_weight or part.new_weight)]
        olds, news = [part.old for part in uncounted if part.old], [part.new for part in uncounted if part.new]
        if olds and news:
            old, new = pooled(olds), pooled(news)
            parts.append(Part(own[0].kernel, old, new, old_weight=old.calls, new_weight=old.calls))
            continue
        # In a run of another length, a host of further shapes only says that it went further.
        for part in (each for each in uncounted if each.pooled_shapes == 1 or abs(pace - 1) <= PACE_SLACK):
            parts.append(_as_it_ran(part, 1, pace))
    return difference(parts) if parts else None


def _left_out_of_steps(parts: Sequence[Part], total: Difference, old_steps: int, new_steps: int) -> Difference | None:
    if all(part.old_weight or part.new_weight for part in parts):
        return None
    whole = difference([_as_it_ran(part, old_steps, new_steps) for part in parts], by_step=True)
    return Difference(whole.old_ns - total.old_ns, whole.new_ns - total.new_ns, max(0, whole.noise_ns - total.noise_ns))


def _as_it_ran(part: Part, old_units: float, new_units: float) -> Part:
    old_calls, new_calls = (each.calls if each else 0 for each in (part.old, part.new))
    return replace(part, old_weight=old_calls / old_units, new_weight=new_calls / new_units)
