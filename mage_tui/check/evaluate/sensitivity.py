"""Finds out whether a case's trials can tell correct from incorrect, by giving the reference slightly wrong inputs.

If its answer for those truly differs and still passes in every trial, so would a candidate that misreads them.
"""

from mage_tui.check.evaluate.oracle_client import Oracle
from mage_tui.check.task.cases import Case, Trial
from mage_tui.check.workers.judging.strictness import FEW_ELEMENTS
from mage_tui.text import first_of
from mage_tui.verdicts import Failure

MOST_PROBED_INPUTS = 16
MOST_NAMED = 3


class Sensitivity:
    """Asks each question of one trial after another, until one shows the change. Nearly always the first does."""

    def __init__(self, oracle: Oracle, case: Case) -> None:
        self._oracle, self._case = oracle, case
        self._by_output: dict[str, set[str]] = {}
        """What came of changing the last 64th of the inputs."""
        self._by_input: dict[str, set[str]] = {}
        """What came of changing one input."""
        self._of_all: set[str] = set()

    def look_at(self, trial: Trial) -> None:
        case, is_first = self._case, len(self._case.trials) == 1
        is_repeat = trial.recipe.kind == "usual" and not is_first
        if is_repeat or trial.strictness.outliers == 1:
            return
        outputs = [each.name for each in trial.outputs[: trial.plain_count]]
        if is_first:
            floating = [each.name for each in trial.inputs if "float" in each.dtype]
            self._by_output = {name: set() for name in outputs if floating}
            # Wrong integers, such as a loss's targets, show unless they are averaged into few elements.
            is_few = all(each.size < FEW_ELEMENTS for each in trial.outputs[: trial.plain_count])
            probed = [each.name for each in trial.inputs] if is_few else floating
            self._by_input = {name: set() for name in probed[:MOST_PROBED_INPUTS] if len(trial.inputs) > 1}
        if any(_is_open(found) for found in self._by_output.values()):
            for name, found in zip(outputs, self._oracle.probe(case, trial, None, is_tail=True), strict=False):
                self._by_output[name].add(found)
        for name in [name for name, found in self._by_input.items() if _is_open(found)]:
            self._by_input[name].update(self._oracle.probe(case, trial, name, is_tail=False))
        if not self._has_shown():
            self._of_all.update(self._oracle.probe(case, trial, None, is_tail=False))

    def hidden_inputs(self) -> list[str]:
        return [name for name, found in self._by_input.items() if _is_hidden(found)]

    def is_insensitive(self) -> bool:
        """Whether some change of the inputs has so far been too small to show."""
        return any(map(_is_hidden, (*self._by_output.values(), *self._by_input.values())))

    def is_constant(self) -> bool:
        return not self._case.facts["idle_weights"] and (self._is_noise() or self._is_flat())

    def doubt(self) -> Failure | None:
        if idle := self._case.facts["idle_weights"]:
            names = first_of(idle, MOST_NAMED)
            return _doubt(
                f"A candidate that ignores these weights would pass, since they are all 0 or all 1: {names}.",
                "Give them random values, or build them in the `__init__` of a torch `Model`, where that is done for "
                "you. If they are not weights, set `random_weights = false` in a TOML task.",
            )
        if self._is_noise():
            return _doubt(
                "In float64 the result is nearly zero, so the reference gives only rounding noise.",
                "Choose inputs on which it does not cancel out.",
            )
        if self._is_flat():
            return _doubt(
                "The result does not depend on the inputs, so a constant would pass.",
                "Have get_inputs draw random values, in a range where the result changes.",
            )
        if hidden := self.hidden_inputs():
            return _doubt(
                f"Other values of {first_of(hidden, MOST_NAMED)} change the result by less than the tolerance in "
                "every trial, so a candidate that ignores them would pass.",
                "Draw them larger, leave them out of `fixed`, or use a wider dtype.",
            )
        blind = [name for name, found in self._by_output.items() if _is_hidden(found)]
        if blind or not self._has_shown():
            return _doubt(
                f"{first_of(blind, MOST_NAMED) or 'The result'} depends so little on each element that a candidate "
                "which reads only part of the inputs would pass.",
                "Use fewer elements or a wider dtype, leave the inputs out of `fixed`, or return partial results too.",
            )
        return None

    def _is_noise(self) -> bool:
        first = self._case.trials[0]
        return all(each.is_noise for each in first.outputs[: first.plain_count])

    def _is_flat(self) -> bool:
        return not self._has_shown() and "hidden" not in self._of_all

    def _has_shown(self) -> bool:
        return any("shown" in found for found in (*self._by_output.values(), *self._by_input.values(), self._of_all))


def _is_open(found: set[str]) -> bool:
    """What changes nothing at all on the usual inputs needs no second look."""
    return not found or _is_hidden(found)


def _is_hidden(found: set[str]) -> bool:
    return "hidden" in found and "shown" not in found


def _doubt(message: str, hint: str) -> Failure:
    return Failure("inconclusive", message, hint=hint)
