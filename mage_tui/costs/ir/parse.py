"""Reads TTIR as Triton prints it: one op a line."""

import functools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from mage_tui.costs.ir.limits import Budget, Uncountable

LARGEST_TILE = 1 << 24

_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
_PARENTHESIS = re.compile(r"[()]")
_VALUE = re.compile(r"%[\w.$-]+(?:#\d+)?")
_HEAD = re.compile(r'(?:(%[^=]*?) = )?(?:"(\d+)"|([a-z_][\w.]*))(.*)')
_TYPE = re.compile(
    r"(!tt\.tensordesc<)?(?:tensor<)?((?:\d+x)*)((?:!tt\.ptr<)*)(?:[su](?=i\d))?(i\d+|b?f\d+(?:E\d\w*)?|index)\b"
)


@dataclass(frozen=True, slots=True)
class Type:
    shape: tuple[int, ...]
    element: str
    """For a pointer or a descriptor, what it points to."""
    is_pointer: bool = False
    is_descriptor: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.element[0] != "i" and not self.is_pointer

    @property
    def element_bits(self) -> int:
        digits = re.search(r"\d+", self.element)
        return int(digits[0]) if digits else 64

    @property
    def element_bytes(self) -> int:
        return max(1, self.element_bits // 8)

    @property
    def bits(self) -> int:
        """Of the integer that stands for a value. A float is the bit pattern of its double."""
        return 64 if self.is_pointer or self.is_float else self.element_bits


@dataclass(slots=True)
class Block:
    label: str = ""
    arguments: list[str] = field(default_factory=list)
    ops: list["Op"] = field(default_factory=list)

    @property
    def yielded(self) -> list[str]:
        """MLIR leaves out a yield of nothing."""
        return self.ops[-1].operands if self.ops and self.ops[-1].name == "scf.yield" else []


@dataclass(slots=True, eq=False)
class Op:
    name: str
    results: list[str]
    operands: list[str]
    text: str
    """What follows the name, with each string replaced by its number in `strings`."""
    strings: list[str]
    types: tuple[Type, ...]
    """All that its signature mentions, in order."""
    regions: list[list[Block]] = field(default_factory=list)
    successors: list[tuple[str, list[str]]] = field(default_factory=list)

    def attribute(self, name: str) -> str | None:
        found = re.search(rf'\b{name} = (?:"(\d+)"|array<i\d+: ([^>]*)>|([\w-]+))', self.text)
        if not found:
            return None
        return self.strings[int(found[1])] if found[1] else found[2] or found[3]

    def number(self, name: str) -> int:
        return int(self.attribute(name) or "")

    @property
    def keyword(self) -> str:
        """Its first word: a predicate, an axis, a kind of atomic or a function's name."""
        found = re.search(r'@"(\d+)"|@([\w.$-]+)', self.text) or re.search(r"()([\w.+-]+)", self.text)
        return "" if not found else self.strings[int(found[1])] if found[1] else found[2]

    def inner(self) -> Iterator["Op"]:
        for region in self.regions:
            for block in region:
                for op in block.ops:
                    yield op
                    yield from op.inner()


@dataclass(frozen=True, slots=True)
class Module:
    kernel: Op
    functions: dict[str, Op]


def parse(ttir: str, budget: Budget) -> Module:
    reader = _Reader()
    for number, line in enumerate(ttir.split("\n"), 1):
        budget.check()
        try:
            reader.read(line.strip())
        except (ValueError, IndexError):
            raise Uncountable(f"Its TTIR could not be read at line {number}.") from None
    functions = [op for op in reader.root.inner() if op.name == "tt.func"]
    kernels = [op for op in functions if op.text.startswith(" public") and op.regions]
    if len(reader.open) > 1 or len(kernels) != 1:
        raise Uncountable("Its TTIR could not be read: it is not one whole kernel.")
    return Module(kernels[0], {op.keyword: op for op in functions})


class _Reader:
    def __init__(self) -> None:
        self.root = Op("", [], [], "", [], (), [[Block()]])
        self.open = [self.root]
        self._names: dict[str, str] = {}
        self._definitions = 0

    def read(self, line: str) -> None:
        if not line or line.startswith(("#", "//")):
            return
        text, strings = _plain(line)
        if text.startswith("}"):
            self._close(text)
        elif text.startswith("^"):
            region = self.open[-1].regions[-1]
            if not region[-1].ops and not region[-1].label:
                region.pop()
            region.append(Block(re.split(r"[(:]", text)[0], self._define(_VALUE.findall(text))))
        else:
            self._add_op(text, strings)

    def _close(self, text: str) -> None:
        if len(self.open) == 1:
            raise ValueError
        if text.endswith("{"):
            self.open[-1].regions.append([Block()])
        elif text.startswith("})"):
            self.open.pop().types = _types(text.rpartition(" : ")[2])
        else:
            self.open.pop()

    def _add_op(self, text: str, strings: list[str]) -> None:
        head = _HEAD.fullmatch(text)
        if not head:
            raise ValueError
        name, rest = head[3] or strings[int(head[2])], head[4]
        arguments = _VALUE.findall(rest) if name == "tt.func" else []
        if name in ("scf.for", "scf.while"):
            arguments = re.findall(r"(%[\w.$-]+) = ", rest)
        operands = self._use([value for value in _VALUE.findall(rest) if value not in arguments])
        if name == "tt.func":
            self._names.clear()
            types = tuple(_types(part)[0] for part in re.findall(r"%[\w.$-]+: ([^%]*)", rest))
        else:
            types = _types(rest.rpartition(" : ")[2]) if " : " in rest else ()
        op = Op(name, self._define(_result_names(head[1] or "")), operands, rest, strings, types)
        if name.startswith("cf."):
            targets = re.findall(r"(\^\w+)(?:\(([^:]*):)?", rest)
            op.successors = [(label, self._use(_VALUE.findall(values))) for label, values in targets]
        self.open[-1].regions[-1][-1].ops.append(op)
        if rest.endswith("{"):
            self.open.append(op)
            op.regions.append([Block(arguments=self._define(arguments))])

    def _define(self, names: list[str]) -> list[str]:
        """Sibling regions use the same names again, so the names inside them are made unique."""
        for name in names:
            self._definitions += 1
            self._names[name] = name if self.open[-1].name == "tt.func" else f"{name}@{self._definitions}"
        return self._use(names)

    def _use(self, names: list[str]) -> list[str]:
        return [self._names.get(name, name) for name in names]


def _plain(line: str) -> tuple[str, list[str]]:
    """Without strings, locations and comments."""
    strings: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        strings.append(re.sub(r"\\([0-9A-F]{2})", lambda code: chr(int(code[1], 16)), found[1]))
        return f'"{len(strings) - 1}"'

    text = _STRING.sub(set_aside, line).partition("//")[0]
    while (start := text.find(" loc(")) >= 0:
        depth = 0
        for mark in _PARENTHESIS.finditer(text, start):
            depth += 1 if mark[0] == "(" else -1
            if not depth:
                text = text[:start] + text[mark.end() :]
                break
        else:
            raise ValueError
    return text.strip(), strings


def _result_names(text: str) -> list[str]:
    names = []
    for name, count in re.findall(r"(%[\w.$-]+)(?::(\d{1,4}))?", text):
        names += [f"{name}#{index}" for index in range(int(count))] if count else [name]
    return names


@functools.lru_cache(maxsize=4096)
def _types(text: str) -> tuple[Type, ...]:
    types = tuple(_type(*parts) for parts in _TYPE.findall(text))
    if not all(0 < item.size <= LARGEST_TILE and 0 < item.element_bits <= 64 for item in types):
        raise ValueError
    return types


def _type(descriptor: str, sides: str, pointers: str, element: str) -> Type:
    shape = tuple(int(side) for side in sides.split("x")[:-1])
    return Type(shape, "i64" if pointers.count("<") > 1 else element, bool(pointers), bool(descriptor))
