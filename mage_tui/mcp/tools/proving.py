from collections.abc import Callable
from functools import partial
from typing import Annotated

from msgspec import Meta, field

from mage_tui.api import proving
from mage_tui.mcp.answers import Fields
from mage_tui.mcp.result_answers import VERDICT, verdict_answer
from mage_tui.mcp.tool import Call, Running, Seconds, Word, tool
from mage_tui.verdicts import Value, Verdict

Candidate = Annotated[
    Word, Meta(description="A .py file with ModelNew, file.py:function, or a .cu, .wgsl, .rs, .cpp or .c file.")
]


class Proving(Running, kw_only=True):
    task: Annotated[Word, Meta(description="A .py file with Model and get_inputs, file.py:function, or a .toml file.")]
    inputs: Annotated[Word, Meta(description="The file.py:function to use for get_inputs.")] | None = None
    gradients: bool = False
    seed: int = 0
    timeout_s: Annotated[Seconds, Meta(description="Limit per build or call. Default: 180.")] | None = None
    device: Annotated[Word, Meta(description="A GPU's index, or `cpu`. Default: the most idle GPU.")] | None = None
    name: Annotated[Word, Meta(description="The verdict's name in the history.")] | None = None


class Checking(Proving, kw_only=True):
    candidate: Candidate
    timed: Annotated[bool, Meta(description="False checks correctness only.")] = True


@tool("runs code", heeds_cancelling=True, gives=VERDICT)
def check(given: Checking, call: Call) -> Fields:
    """Is a rewritten kernel correct, and faster? Compiles it, tests it against the task's reference, and times it. A
    failing candidate is not an error: the answer has `passed` false, and says what is incorrect."""
    return _judged(given, call, lambda setup: proving.check(given.task, given.candidate, setup, timed=given.timed))


class Comparing(Proving, kw_only=True):
    candidates: Annotated[list[Word], Meta(description="As for check. Default: those of a .toml task.")] = field(
        default_factory=list
    )
    timed: Annotated[bool, Meta(description="False checks correctness only.")] = True


@tool("runs code", heeds_cancelling=True, gives=VERDICT)
def compare(given: Comparing, call: Call) -> Fields:
    """Checks several candidates, and ranks those that pass beside the reference: by time, or by a .toml task's
    `objective`. Those that share a rank tie."""
    return _judged(given, call, lambda setup: proving.compare(given.task, given.candidates, setup, timed=given.timed))


class Tuning(Proving, kw_only=True):
    candidate: Candidate
    space: Annotated[
        dict[str, list[Value]], Meta(description='Values for its top-level constants: {"BLOCK": [64, 128]}.')
    ] = field(default_factory=dict)
    budget_s: Annotated[Seconds, Meta(description="The time limit for the search. A final comparison follows.")] = (
        proving.DEFAULT_BUDGET_S
    )
    restart: Annotated[bool, Meta(description="Discard the results of earlier calls.")] = False


@tool("runs code", heeds_cancelling=True, gives=VERDICT)
def tune(given: Tuning, call: Call) -> Fields:
    """Searches for the fastest values of a candidate's constants. The winner has passed every trial. It never edits
    the file: paste the winner's lines. The same call resumes where an earlier one stopped."""
    search = partial(proving.tune, given.task, given.candidate, space=given.space, budget_s=given.budget_s)
    return _judged(given, call, lambda setup: search(setup, resume=not given.restart))


def _judged(given: Proving, call: Call, judge: Callable[[proving.Setup], Verdict]) -> Fields:
    shared = ("inputs", "python", "device", "seed", "timeout_s", "gradients", "name")
    setup = proving.Setup(
        **{name: getattr(given, name) for name in shared},
        progress=lambda news: call.progress(news.words),
        cancelled=call.cancelled.is_set,
    )
    try:
        return verdict_answer(judge(setup))
    except proving.Cancelled:
        raise KeyboardInterrupt from None
