"""A task: the reference, its inputs, and the cases and trials that a candidate must pass."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path

from mage_tui.check.task.settings import Allowance, TaskFile, Weights, convert, table_in
from mage_tui.check.task.sources import Source, read_source
from mage_tui.errors import MageError
from mage_tui.verdicts import Objective, SourceFile, Value

MOST_CASES = 200
DTYPES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}


@dataclass(frozen=True)
class Task:
    name: str
    settings: TaskFile
    folder: Path
    reference: Source
    inputs: Source
    cases: tuple[dict[str, Value], ...]
    allowances: tuple[Allowance, ...]
    sources: tuple[SourceFile, ...]
    imports: frozenset[str]

    @property
    def uses_torch(self) -> bool:
        return "torch" in self.imports

    @property
    def objective(self) -> Objective:
        given = self.settings.objective
        weights = Weights(**{given: 1.0}) if isinstance(given, str) else given
        return Objective(*(each / (weights.time + weights.memory) for each in (weights.time, weights.memory)))


def load_task(name: str, inputs: str | None = None) -> Task:
    """`name` is a TOML file, a Python file with Model, or file.py:function."""
    file = read_source(name, Path(), "task")
    if file.path.suffix.lower() == ".toml":
        settings = convert(table_in(file.text, name), TaskFile, name)
        reference = read_source(settings.reference, file.path.parent, "reference")
    else:
        settings, reference = TaskFile(name), file
    maker = Source(reference.path, reference.text, reference.sha256)
    if inputs or settings.inputs:
        maker = read_source(inputs or settings.inputs or "", Path() if inputs else file.path.parent, "file of inputs")
    for each in (reference, maker):
        if each.path.suffix != ".py":
            raise MageError(
                f"{each.path.name} cannot be a task, which is a .py file, file.py:function or a .toml file."
            )
    allowances = settings.tolerance if isinstance(settings.tolerance, list) else [settings.tolerance]
    for allowance in allowances:
        allowance.dtype = allowance.dtype and dtype_named(allowance.dtype, name)
    sources = tuple(dict.fromkeys(each.record for each in (file, reference, maker)))
    imports = frozenset(reference.imports() | maker.imports())
    cases = _cases(settings, name)
    return Task(name, settings, file.path.parent, reference, maker, cases, tuple(allowances), sources, imports)


def dtype_named(word: Value, where: str) -> str:
    for name, short in DTYPES.items():
        if str(word).removeprefix("torch.") in (name, short):
            return name
    raise MageError(f"{where}: there is no dtype {word!r}.", f"Choose from: {', '.join(DTYPES)}.")


def _cases(settings: TaskFile, where: str) -> tuple[dict[str, Value], ...]:
    """Each of the listed cases, at each point of the sweep."""
    axes = {name: each if isinstance(each, list) else [each] for name, each in settings.sweep.items()}
    listed = settings.cases or [{}]
    if (count := len(listed) * math.prod(map(len, axes.values()))) > MOST_CASES:
        raise MageError(f"{where} has {count:,} cases, and the limit is {MOST_CASES}.", "List fewer, under [[cases]].")
    cases = []
    for own, point in itertools.product(listed, itertools.product(*axes.values())):
        case = dict(zip(axes, point, strict=True)) | own
        for name, value in case.items():
            if not name.isidentifier() or (isinstance(value, float) and not math.isfinite(value)):
                raise MageError(f"{where}: {name} = {value!r} must be a Python name with a finite value.")
        if "dtype" in case:
            case["dtype"] = dtype_named(case["dtype"], where)
        if case not in cases:
            cases.append(case)
    return tuple(cases)
