"""The text of a task. Users' text gets into it only as a literal, a comment or a checked name."""

import keyword
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from mage_tui.scan.starter.tuning_space import Tuning
from mage_tui.scanned import Starter, StarterCandidate
from mage_tui.text import printable

OWN_NAMES = frozenset(
    {"Model", "ModelNew", "get_inputs", "get_init_inputs", "fill_in", "DEVICE", "torch", "triton", "tl", "os", "self"}
)
_WIDTH = 116
_INTERPRETER = """\
if DEVICE == "cpu":
    # Triton reads this as it is imported.
    os.environ.setdefault("TRITON_INTERPRET", "1")"""
_FILL_IN = '''\
def fill_in(what):
    """Replace each call of this, and then delete it."""
    raise NotImplementedError(f"Fill in {what}")'''
_ENDING = """\
def get_init_inputs():
    return []


if __name__ == "__main__":
    result = Model(*get_init_inputs())(*get_inputs())
    for output in result if isinstance(result, (tuple, list)) else [result]:
        print(f"{output.dtype} {list(output.shape)}" if torch.is_tensor(output) else output)"""


@dataclass
class TaskFile:
    kernel: str
    origin: str
    is_triton: bool = True
    imports: list[str] = field(default_factory=list)
    definitions: list[str] = field(default_factory=list)
    inputs: dict[str, str] = field(default_factory=dict)
    """The arguments of `forward`, and the code that makes each."""
    body: list[str] = field(default_factory=list)
    to_fill_in: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    _locals: dict[str, str] = field(default_factory=dict)

    def fill_in(self, what: str) -> str:
        """Code that stops with these words until it is replaced."""
        self.to_fill_in.append(printable(what))
        return f"fill_in({printable(what)!r})"

    def local(self, name: str, *, hiding: Iterable[str] = ()) -> str:
        """A variable for a parameter, which hides none of the task's names."""
        if name not in self._locals:
            free = name.replace("[", "_").replace("]", "")
            free = free if free.isidentifier() else "argument"
            taken = {*OWN_NAMES, "grid", "float", *hiding, *self._locals.values()}
            while free in taken or keyword.iskeyword(free):
                free += "_"
            self._locals[name] = free
        return self._locals[name]

    def model(self, name: str) -> str:
        forward = f"def forward({', '.join(['self', *self.inputs])}):"
        if len(forward) > _WIDTH:
            forward = call("def forward", ["self", *self.inputs]) + ":"
        return f"class {name}(torch.nn.Module):\n{_indented([forward, _indented(self.body)])}"

    def finished(self, inputs: Iterable[str], candidate: StarterCandidate | None) -> Starter:
        made = [f"{name} = {code}" for name, code in self.inputs.items()]
        blocks = [
            self._opening(self._heading()),
            *[_FILL_IN] * bool(self.to_fill_in),
            *self.definitions,
            self.model("Model"),
            f"def get_inputs():\n{_indented([*made, call('return ', list(self.inputs), '[]')])}",
            _ENDING,
        ]
        text = "\n\n\n".join(blocks) + "\n"
        return Starter(self.kernel, text, tuple(self.to_fill_in), tuple(self.assumptions), tuple(inputs), candidate)

    def candidate(self, code: str, tuning: Tuning, notes: Iterable[str] = ()) -> StarterCandidate:
        """`code` is the definitions and `ModelNew`."""
        gaps = tuple(each for each in self.to_fill_in if f"fill_in({each!r})" in code)
        lines = [
            "A candidate, written by `mage-tui scan`.",
            "",
            *_wrapped(f"A copy of {self.kernel}, from {self.origin}."),
        ]
        lines += _listed("TO FILL IN, as in the task:", gaps)
        opening = "\n\n".join(filter(None, [self._opening(comment(lines)), tuning.block()]))
        text = "\n\n\n".join([opening, *[_FILL_IN] * bool(gaps), code]) + "\n"
        return StarterCandidate(text, ".py", tuning.searched, gaps, tuple(notes))

    def _opening(self, heading: str) -> str:
        ours = ["import triton", "import triton.language as tl"] * self.is_triton
        imports = [each for each in dict.fromkeys([*ours, *self.imports]) if each not in ("import os", "import torch")]
        opening = [
            heading,
            "import os\n\nimport torch" if self.is_triton else "import torch",
            'DEVICE = "cuda" if torch.cuda.is_available() else "cpu"' + f"\n{_INTERPRETER}" * self.is_triton,
            "\n".join(imports),
        ]
        return "\n\n".join(filter(None, opening))

    def _heading(self) -> str:
        lines = _wrapped(f"A task for {self.kernel}, from {self.origin}.")
        lines += _wrapped("Model is the reference. A candidate defines ModelNew, with the same arguments and results.")
        lines += _listed("TO FILL IN before it runs:", self.to_fill_in) + _listed("Assumed:", self.assumptions)
        # Python would take "coding:" in a comment of the first two lines for the file's encoding.
        return comment(["A starter, written by `mage-tui scan`.", "", *lines])


def comment(lines: Iterable[str]) -> str:
    """None of its lines is taken for an option."""
    shown = (re.sub(r"^(\s*mage-tui):", r"\1 :", printable(line.expandtabs(4))) for line in lines)
    return "\n".join(f"# {line}".rstrip() for line in shown)


def call(start: str, arguments: list[str], brackets: str = "()") -> str:
    """On one line, or with a line for each argument."""
    line = f"{start}{brackets[0]}{', '.join(arguments)}{brackets[1]}"
    if len(line) <= _WIDTH - 8:
        return line
    return f"{start}{brackets[0]}\n{_indented(f'{each},' for each in arguments)}\n{brackets[1]}"


def _listed(title: str, items: Sequence[str]) -> list[str]:
    return ["", title] * bool(items) + [line for item in items for line in _wrapped(item, "- ")]


def _wrapped(text: str, bullet: str = "") -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, bullet, " " * len(bullet), break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(printable(text))


def _indented(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def launch(task: TaskFile, kernel: str, grid: str, arguments: Mapping[str, str], outputs: list[str]) -> None:
    """`arguments` has the code for each of the kernel's parameters and Triton's options."""
    task.body.append(f"grid = {grid}" if kernel != "grid" else f"grid_ = {grid}")
    start = f"{kernel}[grid]" if kernel != "grid" else "grid[grid_]"
    task.body.append(call(start, [f"{name}={code}" for name, code in arguments.items()]))
    result = ", ".join(outputs) or task.fill_in("the result: the kernel was not seen to write to any of its arguments")
    task.body.append(f"return {result}")
