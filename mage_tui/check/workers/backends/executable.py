"""Any program. It is given a manifest, reads the files of its inputs, and writes those of its outputs."""

from __future__ import annotations

import hashlib
import math
import os
import shutil
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter_ns
from typing import Any

import numpy as np

from .. import arrays
from ..arrays import Spec
from ..arrays.buffers import Buffer, dense, span_bytes
from ..faults import Fault
from ..loading import read_log
from ..loading.read_log import note_includes, note_rust_files
from .base import Backend, Program, Trial, command_words, run_step

BUILDS = {
    ".rs": "rustc --edition 2021 -C opt-level=3 -C target-cpu=native --crate-name candidate {source} -o {output}",
    ".cpp": "c++ -std=c++17 -O3 -march=native -pthread -I{folder} {source} -o {output}",
    ".cc": "c++ -std=c++17 -O3 -march=native -pthread -I{folder} {source} -o {output}",
    ".c": "cc -O3 -march=native -pthread -I{folder} {source} -o {output} -lm",
}


class FileBuffer(Buffer):
    def __init__(self, spec: Spec, path: str) -> None:
        self.spec, self.value, self.sha256 = dense(spec), path, "-"

    def hold(self, data: np.ndarray) -> tuple[np.ndarray, str]:
        return data, hashlib.sha256(arrays.bytes_of(data).data).hexdigest()

    def fill(self, held: tuple[np.ndarray, str]) -> None:
        arrays.save(self.spec, held[0], self.value)
        self.sha256 = held[1]

    def holds(self, held: tuple[np.ndarray, str]) -> bool:
        with suppress(OSError), open(self.value, "rb") as file:
            return hashlib.sha256(file.read()).hexdigest() == held[1]
        return False

    def current(self) -> np.ndarray:
        name, wanted = self.spec["name"], span_bytes(self.spec)
        if not os.path.isfile(self.value):
            raise Fault("unwritten", f"It ended without writing the file of {name}.")
        if (size := os.path.getsize(self.value)) != wanted:
            cause = "unwritten" if size < wanted else "out_of_bounds"
            raise Fault(cause, f"It wrote {size:,} bytes for {name}, which has {wanted:,}.")
        return arrays.load({**self.spec, "path": self.value})

    def line(self, role: str) -> list[str]:
        shape = "x".join(map(str, self.spec["shape"])) or "1"
        return [role, self.spec["name"], self.spec["dtype"], shape, self.value, self.sha256]


class ExecutableBackend(Backend):
    clock = "process"
    runs_in_worker = False

    def __init__(self, program: Program) -> None:
        os.environ.update({name: str(value) for name, value in program.tuned.items()})
        super().__init__(program)
        self._manifest, self._time = (os.path.join(program.scratch, name) for name in ("manifest.tsv", "time"))
        built = "{output}" if os.path.exists(self.places["output"]) else "{source}"
        self._command = [*command_words(program.options["run"] or built, self.places), self._manifest]
        self._has_run = False
        # A binary is known by its own hash or by its build. A script may read anything.
        if self._command[0] != self.places["output"] and (program.options["run"] or program.text):
            read_log.note_untracked("the command that runs it")

    @staticmethod
    def probe() -> str:
        found = [name for name in ("rustc", "cargo", "c++", "cc") if shutil.which(name)]
        return f"any program; builds with {', '.join(found)}" if found else "any program; no compiler is on PATH"

    def build(self) -> None:
        program = self.program
        default = BUILDS.get(os.path.splitext(program.path)[1])
        if program.options["build"] or program.options["run"] or not default:
            super().build()
            return
        if program.tuned:
            self.use_tuned_copy()
        words = command_words(default, {**self.places, "folder": os.path.dirname(program.path)})
        flags, listing = program.options["flags"], os.path.join(program.scratch, "program.d")
        if words[0] != "rustc":
            note_includes(program.path, program.text, flags, program.folder)
            run_step("compile", [*words, *flags], program.folder)
            return
        try:
            run_step("compile", [*words, f"--emit=link,dep-info={listing}", *flags], program.folder)
        except Fault:
            read_log.note_untracked("a rustc that fails")
            raise
        note_rust_files(listing, flags, program.folder)

    def allocate(self, inputs: list[Spec], outputs: list[Spec]) -> None:
        def files(specs: list[Spec], stem: str) -> list[Any]:
            return [
                FileBuffer(each, os.path.join(self.program.scratch, f"{stem}{at}.bin")) for at, each in enumerate(specs)
            ]

        self.inputs, self._outputs = files(inputs, "in"), files(outputs, "out")

    def stage(self, trial: Trial) -> None:
        super().stage(trial)
        lines = [
            each.line("input")
            if isinstance(each, FileBuffer)
            else ["scalar", name, type(each).__name__, "1", str(each), "-"]
            for name, each in self.named_arguments().items()
        ]
        lines += [*(each.line("output") for each in self._outputs), ["time", "time", "text", "1", self._time, "-"]]
        with open(self._manifest, "w", encoding="utf-8") as file:
            file.writelines("\t".join(line) + "\n" for line in lines)
        for path in (self._time, *(each.value for each in self._outputs)):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def run(self) -> Any:
        start = perf_counter_ns()
        try:
            status = subprocess.call(self._command, cwd=self.program.folder)
        except OSError as error:
            raise Fault("compile", f"Cannot run {self._command[0]}: {error.strerror}.") from error
        self._duration_ns: float = perf_counter_ns() - start
        if status < 0:
            raise Fault("crash", f"It was killed by signal {-status} ({signal.strsignal(-status)}).")
        if status:
            raise Fault("exit", f"It exited with {status}.")
        outputs = [each.current() for each in self._outputs]
        self._read_its_time()
        return outputs

    def time(self, stage: Callable[[], None], peek: Callable[[Any], None]) -> float:
        stage()
        peek(self.run())
        return self._duration_ns

    def output_hashes(self) -> list[str]:
        return [hashlib.sha256(arrays.bytes_of(each.current()).data).hexdigest() for each in self._outputs]

    def _read_its_time(self) -> None:
        clock = "reported" if os.path.exists(self._time) else "process"
        if self._has_run and clock != self.clock:
            raise Fault("timing", "It writes its time on some calls and not on others.")
        self.clock, self._has_run = clock, True
        if clock == "reported":
            with open(self._time, errors="replace") as file:
                text = file.read(100).strip()
            claimed = math.nan
            with suppress(ValueError):
                claimed = float(text)
            if not 0 < claimed <= self._duration_ns:
                raise Fault(
                    "tampering", f"It gives its time as {text!r} ns, and its process ran for {self._duration_ns:,}."
                )
            self._duration_ns = claimed


BACKEND = ExecutableBackend
