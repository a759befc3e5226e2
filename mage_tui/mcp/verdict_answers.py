"""A verdict as an answer: one list of results, so that one offset pages through all of it."""

from collections.abc import Iterator

from mage_tui.mcp.answers import Fields, clipped, first_few, microseconds, rounded, with_page, without_carets
from mage_tui.mcp.shapes import Shape, paged
from mage_tui.report.verdict import verdict_words
from mage_tui.verdicts import CLOCKS, Attempt, Entry, Failure, Interval, Search, Timing, Verdict

LONGEST_DETAIL = 1800
LEAST_DETAIL = 500
VERDICT: Shape = {
    **dict.fromkeys(("id", "headline", "ranked_by", "machine", "next"), str),
    **dict.fromkeys(("clocks", "search"), dict),
    **dict.fromkeys(("warnings", "notes"), list),
    "passed": bool,
    **paged("results"),
}


def verdict_answer(verdict: Verdict, offset: int = 0, limit: int | None = None) -> Fields:
    rankings = [ranking for case in verdict.cases for ranking in case.rankings]
    doubts = [doubt for ranking in rankings for doubt in verdict_words.doubts(ranking)]
    head = {
        "id": verdict.id,
        "passed": verdict.passed,
        "headline": clipped(verdict_words.headline(verdict), 400),
        "ranked_by": verdict_words.objective_words(goal)
        if (goal := verdict_words.objective_of(verdict)).memory
        else None,
        "machine": verdict_words.machine_words(verdict.machine),
        "clocks": {ranking.clock: CLOCKS[ranking.clock].description for ranking in rankings},
        "warnings": first_few([*verdict.warnings, *doubts], 5),
        "notes": first_few(verdict.notes, 5),
        "search": verdict.search and _search(verdict.search),
    }
    answer = with_page(head, "results", list(_results(verdict)), dict, offset, limit)
    more = "Call read_session with this id as `session`, and next_offset as `offset`."
    return answer | {"next": more if answer["next_offset"] else None}


def _results(verdict: Verdict) -> Iterator[Fields]:
    """Failures, then each case's ranking, then the candidates that pass, then a search's attempts."""
    failed = [entry for entry in verdict.entries if entry.failure]
    room = max(LEAST_DETAIL, LONGEST_DETAIL // max(1, len(failed)))
    yield from (_entry(entry, room) for entry in failed)
    for case in verdict.cases:
        for ranking in case.rankings:
            setting = {"case": clipped(case.label) if len(verdict.cases) > 1 else None, "clock": ranking.clock}
            yield from (_timing(timing) | setting for timing in ranking.timings)
    yield from (_entry(entry, room) for entry in verdict.entries if not entry.failure)
    yield from map(_attempt, verdict.search.attempts if verdict.search else ())


def _entry(entry: Entry, room: int) -> Fields:
    return {
        "candidate": clipped(entry.name),
        "backend": entry.backend,
        "outcome": entry.outcome,
        **(_failure(entry.failure, room) if entry.failure else {"accuracy": verdict_words.outcome_words(entry)}),
        "device": entry.device,
        "notes": first_few(entry.notes, 3, 300),
    }


def _failure(failure: Failure, room: int) -> Fields:
    fields: Fields = {
        "cause": failure.cause,
        "message": clipped(failure.message, 600),
        "during": clipped(failure.during),
        "hint": clipped(failure.hint, 400),
        "detail": clipped(without_carets(failure.detail or ""), room) or None,
    }
    if wrong := failure.mismatch:
        named = ("output", "shape", "count", "worst_index", "got", "expected", "lowest_index", "highest_index")
        fields["mismatch"] = {name: getattr(wrong, name) for name in (*named, "last_tile")}
        fields["mismatch"]["allowed_error"] = rounded(wrong.allowed)
    return fields


def _timing(timing: Timing) -> Fields:
    return {
        "timed": clipped(timing.name),
        "rank": timing.rank,
        **_interval("time_us", timing.time_ns, 1000),
        **(_interval("speedup", timing.speedup, 1) if timing.speedup else {}),
        **(_interval("score", timing.score, 1) if timing.score else {}),
        "roof_share": rounded(timing.roof_share),
        "peak_bytes": timing.peak_bytes,
        "kernels": clipped(verdict_words.kernel_words(timing), 300) or None,
    }


def _interval(name: str, interval: Interval, scale: int) -> Fields:
    return {
        name: rounded(interval.value, scale),
        f"{name}_95": [rounded(interval.low, scale), rounded(interval.high, scale)],
    }


def _search(search: Search) -> Fields:
    return {
        "configurations": search.size,
        "tried": len(search.attempts),
        "tried_by_earlier_calls": search.resumed or None,
        "ending": search.ending,
        "winning_values": search.winning_values,
        "paste": search.paste,
    }


def _attempt(attempt: Attempt) -> Fields:
    failure = attempt.failure and clipped(f"{attempt.failure.cause}: {attempt.failure.message}", 240)
    return {
        "tried": attempt.values,
        "rough_time_us": microseconds(attempt.time_ns),
        "peak_bytes": attempt.peak_bytes,
        "trials_passed": None if failure else attempt.checked,
        "failure": failure,
    }
