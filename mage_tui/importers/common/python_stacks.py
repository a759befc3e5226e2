"""Reads the Python frames of a torch.profiler trace: the stack at any moment, with its lines and its layer."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mage_tui.agent.stacks import HIDDEN, Reading, Role, read_stack, role_of
from mage_tui.analysis.launches.arrays import OPEN, Array
from mage_tui.importers.common.nesting import NONE, Spans, by_thread
from mage_tui.importers.common.parsed_profile import Capture

MODULE = "nn.Module: "
MOST_STACKS = 50_000
MOST_FRAMES_SHOWN = 8
LONGEST_LAYER = 500
NO_STACK = 0

_FRAME = re.compile(r"(.*)\((\d{1,9})\): (.*)")
_LIBRARIES = re.compile(
    r"(torch(vision|audio|data|metrics|ao|rec|tune|titan|_geometric)?|triton|transformers|accelerate|peft|trl|diffusers"
    r"|timm|datasets|webdataset|tokenizers|safetensors|huggingface_hub|sentence_transformers|lightning\w*|deepspeed"
    r"|pytorch_lightning|megatron|transformer_engine|apex|vllm|sglang|flash_attn|flashinfer|xformers|liger_kernel|einops"
    r"|bitsandbytes|numpy|scipy|pandas|PIL|tqdm|ray|hydra|click|wandb|IPython|ipykernel)/|typing_extensions\.py"
)
"""The profiler cuts the folders of `sys.path` off, so only its name shows that a package is installed."""


class Frame(NamedTuple):
    role: Role
    file: str = ""
    line: int = 0
    function: str = ""
    module: str | None = None
    """The profiler's name for an nn.Module, such as "Linear_12"."""


class Stack(NamedTuple):
    reading: Reading
    shown: tuple[str, ...] = ()
    """As a HostPlace's."""
    module: str | None = None
    checkpointed: str | None = None
    """The outermost module inside an activation checkpoint."""
    recomputes: bool = False


class Stacks:
    def __init__(self, capture: Capture) -> None:
        self.all = [Stack(read_stack([]))]
        self._frames = [_frame_of(name) for name in capture.frame_names]
        self._threads = by_thread(capture.frames)
        salts = np.random.default_rng(0).integers(1 << 62, size=len(self._frames))
        self._digests = {thread: _path_sums(spans, salts[spans.what]) for thread, spans in self._threads.items()}
        self._numbers: dict[int, int] = {}
        self._started_ns = min(
            self._begins_of([each.function == "_start_trace" for each in self._frames]), default=-OPEN
        )
        self.layers = self._layers()
        """The path of each module."""

    def at(self, thread: int, times: Array) -> Array:
        """Returns a position in `all` for each moment."""
        numbers = np.full(len(times), NO_STACK)
        if (spans := self._threads.get(thread)) is None:
            return numbers
        innermost = spans.innermost(times)
        frames = innermost[innermost != NONE]
        digests, firsts, inverse = np.unique(self._digests[thread][frames], return_index=True, return_inverse=True)
        for digest, frame in zip(digests.tolist(), frames[firsts].tolist(), strict=True):
            if digest not in self._numbers and len(self.all) < MOST_STACKS:
                self._numbers[digest] = len(self.all)
                self.all.append(_stack_of(list(self._outwards(spans, frame))))
        known = np.array([self._numbers.get(digest, NO_STACK) for digest in digests.tolist()], np.int64)
        numbers[innermost != NONE] = known[inverse]
        return numbers

    def _outwards(self, spans: Spans, position: int) -> Iterator[Frame]:
        for _ in range(sys.getrecursionlimit()):
            if position == NONE:
                return
            frame = self._frames[spans.what[position]]
            # A function that was already running has the line at which the profiler started.
            yield frame._replace(line=0) if spans.begins[position] <= self._started_ns else frame
            position = spans.parents[position]

    def _begins_of(self, is_wanted: list[bool]) -> Iterator[int]:
        for spans in self._threads.values():
            yield from spans.begins[np.array(is_wanted)[spans.what]][:1].tolist()

    def _layers(self) -> dict[str, str]:
        """The trace has classes, not attributes. So a path is of classes, numbered where a module calls several."""
        firsts = []
        for spans in self._threads.values():
            for what, position in zip(
                *(each.tolist() for each in np.unique(spans.what, return_index=True)), strict=True
            ):
                if module := self._frames[what].module:
                    outer = (each.module for each in self._outwards(spans, spans.parents[position]) if each.module)
                    firsts.append((int(spans.begins[position]), position, module, next(outer, "")))
        parents: dict[str, str] = {}
        for _, _, module, parent in sorted(firsts):
            parents.setdefault(module, parent)
        alike, holders = Counter((parent, class_of(each)) for each, parent in parents.items()), set(parents.values())
        seen, paths = Counter[tuple[str, str]](), dict[str, str]()
        for module, parent in parents.items():
            name = class_of(module)
            seen[key := (parent, name)] += 1
            if alike[key] > 1:
                # Blocks of one class are repeats, which views fold. The Linears of one block are not.
                name += f".{seen[key] - 1}" if module in holders else f"#{seen[key]}"
            paths[module] = (f"{paths[parent]}.{name}" if parent in paths else name)[:LONGEST_LAYER]
        return paths


def class_of(module: str) -> str:
    return re.sub(r"_\d+$", "", module)


def _frame_of(name: str) -> Frame:
    if name.startswith(MODULE):
        return Frame(Role(HIDDEN, None, "forward"), module=name.removeprefix(MODULE))
    if not (match := _FRAME.fullmatch(name)):
        return Frame(Role(HIDDEN, "gc" if name == "Python GC" else None, None))
    file, line, function = match.groups()
    if file.startswith("torch/profiler/"):
        return Frame(Role(HIDDEN, "profiler", None), file, int(line), function)
    is_standard = file.partition("/")[0].removesuffix(".py") in sys.stdlib_module_names
    folder = os.path.dirname(os.__file__) if is_standard else "site-packages" if _LIBRARIES.match(file) else ""
    return Frame(role_of(os.path.join(folder, file), function), file, int(line), function)


def _stack_of(frames: list[Frame]) -> Stack:
    """Takes the frames innermost first."""
    reading = read_stack([(each.role, each.file, each.line) for each in frames])
    calls = [each for each in frames if each.file][:MOST_FRAMES_SHOWN]
    shown = (f"{each.function} ({os.path.basename(each.file)}{f':{each.line}' if each.line else ''})" for each in calls)
    checkpoints = [at for at, each in enumerate(frames) if each.file.endswith("torch/utils/checkpoint.py")]
    inside = [each.module for each in frames[: max(checkpoints, default=0)] if each.module]
    return Stack(
        reading._replace(line=reading.line or None, user_line=reading.user_line or None),
        tuple(shown),
        next((each.module for each in frames if each.module), None),
        inside[-1] if inside else None,
        any(frames[at].function == "recompute_fn" for at in checkpoints),
    )


def _path_sums(spans: Spans, values: Array) -> Array:
    """Adds to each span's value those of all the spans around it. The sums may wrap around."""
    above = spans.parents.copy()
    while len(moving := np.flatnonzero(above != NONE)):
        values[moving] += values[above[moving]]
        above[moving] = above[above[moving]]
    return values
