"""Holds one trial's answers at a time, and judges outputs against them. No candidate's code is loaded here."""

from __future__ import annotations

import math
import os
import sys
import time
from dataclasses import replace
from typing import Any

import numpy as np

from . import arrays, drawing, programs, transfer
from .arrays import Spec, is_floating, is_tensor, mapped, stored_as
from .buffers import give_back_freed_memory, reuse_freed_memory
from .faults import summary_of
from .judging import Failure, Judgement, judge, judge_spots
from .reference import Reference, Run, copied
from .ties import differs_only_in_ties
from .tolerance import Answer, Expected, Strictness, declared, derive
from .values import Values, is_inexact, library_of

FEW_ELEMENTS = 32
TWIN_SEEDS = 500
"""Added to a trial's seed for other inputs of its kind."""
TAIL_SHARE = 64
LEAST_REAL_CHANGE = 1e-6
"""Of an answer in float64, which is kept in float32."""
FEWEST_SPOT_CHECKS, SPOT_CHECKS_S = 6, 0.15

Recipe = dict[str, Any]
"""The fields of `trials.Recipe`."""


class Oracle:
    def __init__(self, task: dict[str, Any], allowances: list[dict[str, Any]]) -> None:
        self._task, self._allowances = task, allowances
        self._expected: list[Expected] = []
        reuse_freed_memory()

    def introduce(self) -> dict[str, Any]:
        return {"versions": programs.versions()}

    def begin(self, values: dict[str, Any], seed: int, folder: str, setup: dict[str, Any]) -> dict[str, Any]:
        """Of a case: one point of the task's sweep."""
        self._expected, self._spares = [], {}
        reference = self._reference = Reference(self._task, values, seed, setup)
        with open(os.path.join(folder, "initial"), "wb") as file:
            file.write(reference.initial)
        torch, model = sys.modules.get("torch"), reference.model
        card = torch.cuda.get_device_properties(torch.cuda.current_device()) if reference.device == "cuda" else None
        learned = model.named_parameters() if setup["gradients"] and programs.is_torch_model(model) else ()
        self._release()
        return {
            "initial": file.name,
            "device": reference.device,
            "card": card and {"name": card.name, "uuid": str(getattr(card, "uuid", ""))},
            "plan": reference.drawer.plan,
            "weights": reference.save_weights(folder) if setup["with_weights"] else [],
            "weight_bytes": reference.weight_bytes,
            "weight_sums": programs.weight_sums(model),
            "random_weights": reference.random_weights,
            "idle_weights": reference.idle_weights() if self._task["random_weights"] else [],
            "state": reference.state.prints() if reference.state else {},
            "parameters": {name: drawing.fingerprint(each) for name, each in learned},
            "neighbours": programs.neighbours_of(self._task["reference"]["path"]),
        }

    def trial(self, recipe: Recipe, strictness: list[Any], spares: int, plain: dict[str, Any]) -> dict[str, Any]:
        """Makes the answers. `plain` has each output's rtol and typical size on the usual inputs."""
        self._expected, notes, strict = [], [], Strictness(*strictness)
        given = self._reference.inputs(recipe)
        named = self._reference.drawer.named(given)
        inputs, prints = [arrays.describe(*each) for each in named], [drawing.fingerprint(each) for _, each in named]
        del named
        outputs, answers = self._answers(recipe, given, notes)
        is_few = any(each.own.size < FEW_ELEMENTS for each in answers)
        others = self._spare_answers(recipe, spares) if is_few else []
        if answers[0].exact is None and (strict.widening > 1 or not self._reference.launches_triton):
            others = [*others, self._nudged_answers(recipe, answers)]
        for at, answer in enumerate(answers):
            derived = derive(answer, [each[at] for each in others if each[at] is not None], strict)
            usual = plain.get(answer.name) if strict.widening > 1 else None
            self._expected.append(declared(derived, self._allowances, usual).with_outliers(strict.outliers))
            outputs[at] |= {"plain": [derived.rtol, derived.typical], **_facts_of(self._expected[-1])}
        self._recipe = recipe
        self._release()
        return {
            "inputs": inputs,
            "prints": prints,
            "outputs": outputs,
            "plain_count": self._plain_count,
            "notes": notes,
        }

    def judge(self, names: list[str], offset: int) -> dict[str, Any]:
        """Takes the next piece of a contender's outputs, which have the answers' shapes. Judges after the last."""
        if not offset:
            by_name = {each.answer.name: each for each in self._expected}
            self._received = [(by_name[name].answer.own.empty_like(), by_name[name]) for name in names]
        if following := transfer.read_piece([got.stored for got, _ in self._received], offset):
            return {"next": following}
        judgements = [self._judge_one(*each) for each in self._received]
        digest = [drawing.fingerprint(got.stored) for got, _ in self._received]
        self._received = []
        self._release()
        failure = next((each.failure for each in judgements if each.failure), None)
        return {"failure": failure, "worst_error": max(each.worst_error for each in judgements), "digest": digest}

    def judge_spots(self, calls: list[dict[str, Any]], usual: Recipe, plain: dict[str, Any]) -> dict[str, Any]:
        """Each timed call has its seed, and what each contender gave. Goes on while that is quick."""
        failures: dict[str, Failure] = {}
        started, template = time.monotonic(), self._expected
        for number, call in enumerate(calls):
            if number >= FEWEST_SPOT_CHECKS and time.monotonic() - started > SPOT_CHECKS_S:
                break
            recipe, seen = {**usual, "seed": call["seed"]}, {k: v for k, v in call["seen"].items() if k not in failures}
            # Nearly always the reference's own answer settles it, under the usual inputs' tolerance.
            answers = self._own_answers(self._reference.run(self._reference.inputs(recipe), recipe))
            self._expected = [replace(each, answer=answer) for each, answer in zip(template, answers)]
            template = [replace(each, answer=each.answer._replace(own=None, exact=None)) for each in template]
            if doubtful := [name for name, each in seen.items() if self._judge_spots(each)]:
                self.trial(recipe, list(Strictness()), 4, plain)
                failures |= {name: failure for name in doubtful if (failure := self._judge_spots(seen[name]))}
        self.rest()
        return {"failures": failures}

    def vary_inputs(self, only: str | None, is_tail: bool) -> dict[str, Any]:
        """Would each output of the present trial show it, if one input or all were others, whole or near their ends?

        "shown": the answer for those would fail. "hidden": it truly differs, but would pass. "none": it is the same.
        """
        reference, recipe = self._reference, {**self._recipe, "gradients": False}

        def changed(wide: bool) -> list[Any]:
            twin = reference.inputs({**recipe, "seed": recipe["seed"] + TWIN_SEEDS}, wide)
            if only is None and not is_tail:
                return twin
            given, theirs = reference.inputs(recipe, wide), dict(reference.drawer.named(twin))
            named = reference.drawer.named(given)
            alike = [(name, each) for name, each in named if name in theirs and each.shape == theirs[name].shape]
            # Another draw's integers may be offsets, which fit only inputs of the same shapes.
            takes_integers = only is not None and len(alike) == len(named)
            fresh = {
                id(each): _with_tail(each, theirs[name]) if is_tail else theirs[name]
                for name, each in alike
                if only in (None, name) and (is_floating(each) or takes_integers)
            }
            return mapped(lambda each: fresh.get(id(each), each), given)

        run = reference.run(changed(False), recipe)
        others = [Values.of(value, each.answer.own) for (_, value), each in zip(run.answers, self._expected)]
        pairs = list(zip(others[: self._plain_count], self._expected))
        shown = [got.shape != each.answer.own.shape or bool(self._judge_one(got, each).failure) for got, each in pairs]
        if not (any(shown) if only else all(shown)) and all(each.answer.exact for each in self._expected):
            wide = reference.run_wide(changed(True), recipe, [(e.dtype, e.shape) for e in others])
            pairs = [(Values.of(value, each.answer.own), each) for value, (_, each) in zip(wide, pairs)]
        found = [
            "shown" if is_shown else "hidden" if _differs(*pair) else "none" for is_shown, pair in zip(shown, pairs)
        ]
        del run, others, pairs
        self._release()
        return {"found": found}

    def ops(self, recipe: Recipe) -> dict[str, Any]:
        from .torch_modes import noting_ops

        calls: list[dict[str, Any]] = []
        if not self._reference.launches_triton:
            given = self._reference.inputs(recipe)
            # What get_inputs gives may be the task's own table.
            given = copied(given) if self._task["in_place"] else given
            with sys.modules["torch"].no_grad(), noting_ops(calls):
                self._reference.model(*given)
        return {"calls": calls}

    def rest(self) -> dict[str, Any]:
        self._expected, self._ranked = [], []
        self._release()
        return {}

    def _release(self) -> None:
        """Gives back the memory that the contenders may need."""
        give_back_freed_memory()
        if self._reference.device == "cuda":
            sys.modules["torch"].cuda.synchronize()
            programs.empty_large_cache()

    def _own_answers(self, run: Run) -> list[Answer]:
        self._plain_count, self._ranked = run.plain_count, run.ranked
        return [Answer(name, Values.of(each), None) for name, each in run.answers]

    def _answers(self, recipe: Recipe, given: list[Any], notes: list[str]) -> tuple[list[Spec], list[Answer]]:
        """`given` is used up."""
        reference = self._reference
        run = reference.run(given, recipe)
        given.clear()
        specs, answers, is_random = (
            [arrays.describe(*each) for each in run.answers],
            self._own_answers(run),
            run.is_random,
        )
        del run
        if is_random:
            # In float64 it would draw other numbers, and the difference would pass for its error.
            notes.append("The reference draws random numbers, so a candidate must draw the same ones.")
        elif reference.launches_triton:
            notes.append("The reference launches Triton kernels, which do not run in float64, so its error is unknown.")
        else:
            try:
                like = [(each.own.dtype, each.own.shape) for each in answers]
                wide = reference.run_wide(reference.inputs(recipe, wide=True), recipe, like)
                answers = [each._replace(exact=Values.of(value, each.own)) for each, value in zip(answers, wide)]
            except Exception as error:
                notes.append(f"The reference does not run in float64 ({summary_of(error)}), so its error is unknown.")
        return specs, answers

    def _spare_answers(self, recipe: Recipe, count: int) -> list[list[Answer | None]]:
        """The outputs with few elements, for other inputs of the same kind."""
        key, ranked = tuple(value for name, value in recipe.items() if name != "seed"), self._ranked
        if key not in self._spares:
            seeds = ({**recipe, "seed": self._reference.spare_seed(number)} for number in range(count))
            found = (self._answers(each, self._reference.inputs(each), [])[1] for each in seeds)
            self._spares[key] = [[each if each.own.size < FEW_ELEMENTS else None for each in row] for row in found]
        self._ranked = ranked
        return self._spares[key]

    def _nudged_answers(self, recipe: Recipe, answers: list[Answer]) -> list[Answer | None]:
        """Without float64, inputs that are rounded otherwise show how much a rounding can change."""
        run = self._reference.run(self._reference.inputs({**recipe, "is_nudged": True}), recipe)
        pairs = [(each, Values.of(value, each.own)) for each, (_, value) in zip(answers, run.answers)]
        return [each._replace(exact=near) if near.shape == each.own.shape else None for each, near in pairs]

    def _judge_one(self, got: Values, expected: Expected) -> Judgement:
        judgement, own = judge(got, expected), expected.answer.own
        if judgement.failure and self._are_indices(own):
            indices = (arrays.to_host(each.stored, copy=False).reshape(own.shape) for each in (got, own))
            return Judgement(None) if differs_only_in_ties(*indices, self._ranked) else judgement
        return judgement

    def _are_indices(self, own: Values) -> bool:
        return "int" in own.dtype and bool(self._ranked)

    def _judge_spots(self, seen: list[dict[str, Any]]) -> Failure | None:
        layouts = [(stored_as(each.answer.own.dtype).name, list(each.answer.own.shape)) for each in self._expected]
        if [(each["stored_as"], each["shape"]) for each in seen] != layouts:
            return {"cause": "timing", "message": "Its outputs have other shapes or dtypes while it is timed."}
        for each, expected in zip(seen, self._expected):
            own, places, data = expected.answer.own, np.array(each["places"], np.int64), bytes.fromhex(each["data"])
            # A few indices cannot show whether the rest are tied, so only most of them must be equal.
            if failure := judge_spots(data, places, expected.with_outliers(0.5 * self._are_indices(own))):
                return failure
        return None


def _facts_of(expected: Expected) -> dict[str, Any]:
    own = expected.answer.own
    finite, largest = own.size, 0.0
    if is_inexact(own.dtype):

        def look(piece: slice) -> tuple[int, float]:
            sizes = abs(own.part(piece))
            xp = library_of(sizes)
            is_finite = xp.isfinite(sizes)
            return int(is_finite.sum()), float(xp.where(is_finite, sizes, 0.0).max())

        found = own.over_chunks(look)
        finite, largest = sum(count for count, _ in found), max((most for _, most in found), default=0.0)
    return {
        "tolerance": expected.record(),
        "remark": expected.remark,
        "is_noise": expected.is_noise,
        "passes_zeros": expected.passes_zeros(),
        "finite": finite,
        "largest": largest,
    }


def _with_tail(value: Any, other: Any) -> Any:
    """A copy whose last elements are those of `other`."""
    count = -(-math.prod(value.shape) // TAIL_SHARE)
    flat = value.reshape(-1).clone() if is_tensor(value) else value.flatten()
    flat[len(flat) - count :] = other.reshape(-1)[len(flat) - count :]
    return flat.reshape(value.shape)


def _differs(other: Values, expected: Expected) -> bool:
    """`other` is in float64 where the answer is."""

    def look(piece: slice) -> bool:
        theirs, (_, exact) = other.part(piece), expected.answer.part(piece)
        if not is_inexact(expected.answer.own.dtype):
            return False
        return bool((abs(theirs - exact) > LEAST_REAL_CHANGE * (abs(exact) + expected.typical)).any())

    return not expected.is_noise and any(expected.answer.own.over_chunks(look))
