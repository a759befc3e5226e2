"""A candidate: its source, its backend and its options."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from mage_tui.check.task.settings import Named, Options, commented, convert
from mage_tui.check.task.sources import Source, read_source
from mage_tui.check.task.tasks import Task
from mage_tui.errors import MageError
from mage_tui.masking import remember, secrets_in
from mage_tui.verdicts import REFERENCE, Value


class BackendFacts(NamedTuple):
    suffixes: tuple[str, ...]
    preloads: frozenset[str]
    """Imported once for all workers."""
    needs: str
    """What to install."""


BACKENDS = {
    "python": BackendFacts((".py",), frozenset(), "`pip install numpy torch`."),
    "cuda": BackendFacts((".cu",), frozenset({"torch"}), "Use a CUDA build of torch, and `pip install cuda-bindings`."),
    "numba": BackendFacts((), frozenset({"numba"}), "`pip install numba`."),
    "webgpu": BackendFacts((".wgsl",), frozenset(), "It needs `pip install wgpu` and a Vulkan driver."),
    "executable": BackendFacts((".rs", ".cpp", ".cc", ".c"), frozenset(), "`pip install numpy`."),
}
"""Each is the file of its name in `lab/workers/backends`."""
_COMPILER = re.compile(r"(.*-)?(cc|gcc|g\+\+|c\+\+|clang|clang\+\+|nvcc|hipcc)(-[\d.]+)?")


@dataclass(frozen=True)
class Candidate:
    name: str
    source: Source
    backend: str
    options: Options
    folder: Path
    """Where its commands run."""
    symbols: tuple[str, ...]
    imports: frozenset[str]
    tuned: dict[str, Value] = field(default_factory=dict)

    @property
    def builds_directly(self) -> bool:
        """Its own build command is one call of a C compiler, which writes `{output}`."""
        words = shlex.split(self.options.build or "")
        return "{output}" in words and _COMPILER.fullmatch(os.path.basename(words[0])) is not None

    @property
    def builds_apart(self) -> bool:
        """Several configurations can exist at once. With make or cargo, each would overwrite the last one's files."""
        return not self.options.test and (not self.options.build or self.builds_directly)

    def configured(self, values: dict[str, Value]) -> "Candidate":
        return replace(self, name=name_of(values), tuned=values)


def name_of(values: dict[str, Value]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def reference_of(task: Task) -> Candidate:
    source = task.reference
    return Candidate(REFERENCE, source, "python", Options(), task.folder, (source.symbol or "Model",), task.imports)


def load_candidates(task: Task, names: Sequence[str]) -> list[Candidate]:
    """Without names, those that the task lists. One that is given twice is numbered."""
    if not (names := names or list(task.settings.candidates)):
        raise MageError(f"Name a candidate after {task.name}, or list some under [candidates] in a TOML task.")
    seen, found = Counter([REFERENCE]), []
    for candidate in (_load(task, name) for name in names):
        seen[candidate.name] += 1
        count = seen[candidate.name]
        found.append(candidate if count == 1 else replace(candidate, name=f"{candidate.name} ({count})"))
    return found


def _load(task: Task, name: str) -> Candidate:
    tables = task.settings.candidates
    if name in tables:
        table, source = tables[name], read_source(tables[name].file or name, task.folder, "candidate")
    else:
        source = read_source(name, Path(), "candidate")
        matching = (each for key, each in tables.items() if _is_at(task.folder / (each.file or key), source))
        table = next(matching, Named())
    shared = {key: value for key in ("build", "test") if (value := getattr(task.settings, key))}
    stated = {key: value for key, value in msgspec.structs.asdict(table).items() if value and key != "file"}
    own = commented(source.text, name)
    options = convert(shared | own | stated, Options, name)
    for command in filter(None, (options.build, options.test, options.run)):
        # It may print them, and what it prints goes into the verdict.
        remember(secrets_in(shlex.split(command)))
    imports = frozenset(source.imports())
    backend = options.backend or _backend_of(name, source, options, imports)
    if backend not in BACKENDS:
        raise MageError(f"{name}: there is no backend {backend!r}. Choose from: {', '.join(BACKENDS)}.")
    is_own_command = any(key in own and key not in stated for key in ("build", "test", "run"))
    folder = task.folder if not is_own_command and (shared or stated) else source.path.parent
    symbols = [source.symbol] if source.symbol else _symbols(task, source, backend)
    return Candidate(name, source, backend, options, folder, tuple(symbols), imports | BACKENDS[backend].preloads)


def _is_at(path: Path, source: Source) -> bool:
    return os.path.abspath(path) in (str(source.path), f"{source.path}:{source.symbol}")


def _symbols(task: Task, source: Source, backend: str) -> list[str]:
    theirs = [task.reference.symbol] if task.reference.symbol and source.path != task.reference.path else []
    return [*theirs, "ModelNew", *(["forward"] if backend == "numba" else [])]


def _backend_of(name: str, source: Source, options: Options, imports: frozenset[str]) -> str:
    if options.run:
        return "executable"
    if "numba" in imports and not imports & {"torch", "triton"}:
        return "numba"
    for backend, facts in BACKENDS.items():
        if source.path.suffix in facts.suffixes:
            return backend
    if options.build or os.access(source.path, os.X_OK):
        return "executable"
    suffixes = ", ".join(each for facts in BACKENDS.values() for each in facts.suffixes)
    raise MageError(f"No backend runs {name}. A candidate ends in {suffixes}, or is executable.")
