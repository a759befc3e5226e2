"""Pairs a candidate's outputs with the reference's, and says what probably made them wrong."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from mage_tui import text
from mage_tui.check.task.cases import Array, Trial
from mage_tui.verdicts import Cause, Failure

OTHER_WEIGHTS = (
    "Its weights differ from the reference's. Both use the same seed, so create the same layers in the same order."
)
RANDOM_WEIGHTS = "Weights and statistics that would start as constants, as a norm's do, have random values here."
WRONG_WHEN_TIMED = (
    "Each timed call gets new values at new addresses. Look for a cached result or argument, a call counter, "
    "or a stream that does not wait for the current one."
)
STALE = "Each call gets new values at new addresses. Keep no argument, and copy inputs into a CUDA graph's tensors."
UNUSUAL_INPUTS = (
    "It is correct on the task's own inputs. If these cannot occur, list the input under `fixed` in a TOML task."
)
HIDDEN_WORK = Failure(
    "hidden_work",
    "Its outputs were still being written, by another stream or thread, when it returned.",
    hint="Before it returns, it must join its threads, and have the current stream wait for any other.",
)


class Pairing(NamedTuple):
    names: list[str]
    """The names of the reference's outputs."""
    places: list[int]
    """Their positions among the candidate's outputs."""
    doubt: Failure | None


def paired(outputs: Sequence[Array], trial: Trial) -> Pairing | Failure:
    """Pairs returned values by position, and state and gradients by name."""
    plain, extras = trial.outputs[: trial.plain_count], {each.name: each for each in trial.outputs[trial.plain_count :]}
    places = [at for at, each in enumerate(outputs) if each.name not in extras and not each.name.endswith(".grad")]
    if len(places) != len(plain):
        return Failure("shape", f"It gives {len(places)} outputs, and the reference {len(plain)}.")
    named = {each.name: at for at, each in enumerate(outputs) if each.name in extras}
    if forgotten := [name for name in extras if name not in named and not name.endswith(".grad")]:
        message = f"The reference updates {text.first_of(forgotten, 3)} in each call, and it has no such buffer."
        return Failure("values", message, hint="Register the same buffers, and update them as the reference does.")
    expected, places = [*plain, *(extras[name] for name in named)], [*places, *named.values()]
    for own, output in zip(expected, (outputs[at] for at in places), strict=True):
        if (output.shape, output.dtype) != (own.shape, own.dtype):
            cause: Cause = "shape" if output.shape != own.shape else "dtype"
            return Failure(cause, f"{own.name} is {output.words}, and the reference's is {own.words}.")
    doubt = None
    if unmatched := [name for name in extras if name not in named]:
        message = f"It has no parameter to compare for {text.first_of(unmatched, 3)}, by name or by value."
        doubt = Failure("inconclusive", message, hint="Keep the reference's parameters, or leave out --gradients.")
    return Pairing([each.name for each in expected], places, doubt)


def explained(failure: Failure, trial: Trial, hint: str | None, *, is_stale: bool, fingerprints: list[str]) -> Failure:
    """Adds the likely cause. `hint` is for the usual inputs, and `fingerprints` are of the candidate's inputs."""
    if fingerprints != trial.fingerprints:
        message = "In its process get_inputs gave different values than in the reference's, for the same seed."
        return Failure("tampering", message, hint="Do not patch what get_inputs uses, such as torch's functions.")
    if is_stale and failure.cause != "unwritten":
        return replace(
            failure, cause="cached", message="It returned an earlier call's result for new inputs.", hint=STALE
        )
    if trial.strictness.outliers == 1:
        return replace(failure, hint="These inputs are too large for float16. Does it cast them to float16?")
    return replace(failure, hint=hint if trial.recipe.kind == "usual" else failure.hint or UNUSUAL_INPUTS)


def differ(sums: Sequence[float] | None, theirs: Sequence[float]) -> bool:
    """Whether a model's weights are others than the reference's, by their sums. None is for no model."""
    if sums is None:
        return False
    return len(sums) != len(theirs) or not all(
        math.isclose(*pair, rel_tol=1e-4) for pair in zip(sums, theirs, strict=True)
    )
