"""Gathers a kernel's features through everything that it calls, and reads those of inline assembly."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar, get_args

from mage_tui.scanned import Feature, FeatureKind

Function = TypeVar("Function")

_ORDER = get_args(FeatureKind)
_AMD = re.compile(r"\b(?:[vs]|ds|buffer|global|flat)_[a-z]\w+")
_PTX = re.compile(r"""(?:^|["{;\n])\s*(?:@!?%?\w+\s+)?(?:[a-z]\w*\.[a-z]|\.(?:reg|pragma)|(?:trap|exit|brkpt)\b)""")
_INSTRUCTIONS: dict[FeatureKind, re.Pattern[str]] = {
    "shared_memory": re.compile(r"[\w.:]*\.shared\b|\bds_(?:read|write|load|store)\w*"),
    "warp_intrinsics": re.compile(r"\b(?:shfl|vote|redux|activemask|elect)\.\w+|\bmatch\.a\w+|\bds_b?permute\w*"),
    "atomics": re.compile(r"(?<![\w.])(?:atom|red)\.[\w.]+|\b(?:global|buffer|flat)_atomic\w*"),
    "matrix_intrinsics": re.compile(r"\b(?:w?mma|wgmma|tcgen05|ldmatrix|stmatrix)\.\w+|\bv_(?:mfma|wmma)\w*"),
    "tensor_descriptors": re.compile(r"\bcp\.(?:reduce\.)?async\.bulk\.tensor"),
}


@dataclass(frozen=True)
class Call(Generic[Function]):
    name: str
    targets: Sequence[Function]
    """Overloads, of which one is called."""
    certain: bool = True
    """False where it may be none of them."""


@dataclass(eq=False)
class _Node(Generic[Function]):
    features: Sequence[Feature]
    calls: Sequence[Call[Function]]
    possible: set[FeatureKind] = field(default_factory=set)
    certain: set[FeatureKind] = field(default_factory=set)


class Reach(Generic[Function]):
    def __init__(self, read: Callable[[Function], tuple[Sequence[Feature], Sequence[Call[Function]]]]) -> None:
        """`read` gives the features and the calls in one function's own text."""
        self._read = read
        self._nodes: dict[Function, _Node[Function]] = {}

    def features_of(self, kernel: Function) -> tuple[Feature, ...]:
        self._settle(self._explore(kernel))
        found = list(self._evidence(kernel, plain_calls_only=True))
        proven = {feature.kind for feature in found}
        if self._nodes[kernel].possible - proven:
            certain = self._nodes[kernel].certain
            others = (each for each in self._evidence(kernel, plain_calls_only=False) if each.kind not in proven)
            # Where every overload has a kind, the kind is certain but the use is not: one stands for them all.
            for feature in others:
                found.append(replace(feature, certain=feature.kind in certain))
                proven.add(feature.kind)
        firsts: dict[tuple[str, str], Feature] = {}
        for feature in found:
            firsts.setdefault((feature.kind, feature.what), feature)
        return tuple(sorted(firsts.values(), key=lambda feature: _ORDER.index(feature.kind)))

    def _explore(self, start: Function) -> list[_Node[Function]]:
        new, waiting = [], [start]
        while waiting:
            function = waiting.pop()
            if function not in self._nodes:
                node = self._nodes[function] = _Node(*self._read(function))
                node.possible.update(feature.kind for feature in node.features)
                node.certain.update(node.possible)
                new.append(node)
                waiting += (target for call in node.calls for target in call.targets)
        return new

    def _settle(self, nodes: list[_Node[Function]]) -> None:
        """Functions may call each other in a ring, so this goes round until nothing changes."""
        has_changed = True
        while has_changed:
            has_changed = False
            for node in reversed(nodes):
                before = len(node.possible) + len(node.certain)
                for call in node.calls:
                    targets = [self._nodes[target] for target in call.targets]
                    node.possible.update(*(target.possible for target in targets))
                    if call.certain and targets:
                        node.certain |= set.intersection(*(target.certain for target in targets))
                has_changed |= len(node.possible) + len(node.certain) > before

    def _evidence(self, kernel: Function, *, plain_calls_only: bool) -> Iterable[Feature]:
        """Nearest first."""
        seen = {kernel}
        waiting: deque[tuple[Function, tuple[str, ...]]] = deque([(kernel, ())])
        while waiting:
            function, through = waiting.popleft()
            node = self._nodes[function]
            yield from (replace(feature, through=through) for feature in node.features)
            for call in node.calls:
                if plain_calls_only and not (call.certain and len(call.targets) == 1):
                    continue
                for target in call.targets:
                    if target not in seen and self._nodes[target].possible:
                        seen.add(target)
                        waiting.append((target, (*through, call.name)))


def assembly_features(
    text: str, keyword: str, *, is_amd: bool = False, is_whole: bool = False
) -> list[tuple[FeatureKind, str]]:
    """Where `text` shows no instruction that is known, `is_amd` decides, unless it `is_whole`: then it is a CPU's."""
    text = re.sub(r"\\[nt]", "\n", text)
    amd, ptx = _AMD.search(text), _PTX.search(text)
    if is_whole and not (amd or ptx or is_amd):
        return []
    is_ptx = bool(ptx) or not (amd or is_amd)
    found: list[tuple[FeatureKind, str]] = [("inline_ptx" if is_ptx else "inline_assembly", keyword)]
    return found + [(kind, match[0]) for kind, pattern in _INSTRUCTIONS.items() if (match := pattern.search(text))]
