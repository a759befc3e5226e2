"""A function that Numba compiles for the CPU. It returns its outputs, or takes them as further arguments."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba

from ..arrays import Spec
from ..arrays.buffers import OUTPUT_PATTERN, Buffer, HostBuffer, dense, dirty_malloc
from ..faults import Fault
from ..loading import user_code
from .base import Backend, Program, Trial, refuse_narrow_types, traced_peak


class NumbaBackend(Backend):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._function = self._load()
        self._checked: Any = None
        self._outputs: list[HostBuffer] = []
        self._is_compiled = False

    @staticmethod
    def probe() -> str:
        return f"Numba {numba.__version__}, {vars(numba.config)['NUMBA_NUM_THREADS']} threads"

    def allocate(self, inputs: list[Spec], outputs: list[Spec]) -> None:
        refuse_narrow_types(inputs + outputs, "numba")
        super().allocate(inputs, outputs)
        self._output_specs, self._outputs, self._is_compiled = outputs, [], False

    def stage(self, trial: Trial) -> None:
        super().stage(trial)
        if self._required > len(self.arguments):
            self._outputs = self._outputs or [HostBuffer(dense(spec), OUTPUT_PATTERN) for spec in self._output_specs]
        for each in self._outputs:
            each.mark_unwritten()
            self.arguments.append(each.value)

    def run(self) -> Any:
        returned = self._function(*self.arguments)
        return [each.value for each in self._outputs] if self._outputs else returned

    def run_measured(self) -> tuple[Any, int | None]:
        if not self._is_compiled or self._function is self._checked:
            self._is_compiled = True
            return self.run(), None
        returned, peak_bytes = traced_peak(self.run)
        return returned, peak_bytes + sum(each.value.nbytes for each in self._outputs)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """What it allocates itself can have no fences, so a second copy is compiled with its indices checked."""
        if self._outputs:
            yield
            return
        fast, before = self._function, dict(os.environ)
        os.environ["NUMBA_BOUNDSCHECK"] = "1"
        try:
            self._function = self._checked = self._checked or self._load()
            with dirty_malloc():
                yield
        except IndexError as error:
            raise Fault("out_of_bounds", f"With bounds checked, it raises IndexError: {error}.") from error
        finally:
            self._function = fast
            os.environ.clear()
            os.environ.update(before)
            numba.config.reload_config()

    def fenced(self) -> list[Buffer]:
        return list(self._outputs)

    def _load(self) -> Any:
        function = user_code.find(user_code.load_module(self.program.path, self.program.text), self.program.symbols)
        if isinstance(function, type):
            raise Fault("unavailable", 'The numba backend takes a function. For a class, set backend = "python".')
        try:
            parameters = [*inspect.signature(getattr(function, "py_func", function)).parameters.values()]
        except (TypeError, ValueError):
            parameters = []
        self._required = sum(
            each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters
        )
        return function


BACKEND = NumbaBackend
