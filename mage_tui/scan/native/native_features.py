"""The features in a function's own text, and the project's functions and macros that it uses."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from mage_tui.scan.features import Call, assembly_features
from mage_tui.scan.native.outline import Definition
from mage_tui.scan.native.syntax import closing_angle, closing_parenthesis
from mage_tui.scan.native.units import Unit, Units
from mage_tui.scanned import Feature, FeatureKind

_SIGNS: dict[FeatureKind, str] = {
    "shared_memory": r"__shared__|HIP_DYNAMIC_SHARED|__cvta_generic_to_shared",
    "warp_intrinsics": r"__shfl(?:_(?:up|down|xor))?(?:_sync)?|__(?:ballot|any|all)(?:_sync)?|__uni_sync|__activemask"
    r"|__syncwarp|__match_(?:any|all)(?:_sync)?|__reduce_\w+_sync|__lane_id|(?:hip)?cub::Warp[A-Z]\w+"
    r"|__builtin_amdgcn_(?:ds_b?permute|ds_swizzle|read(?:first)?lane|(?:mov|update)_dpp|permlane|ballot|wave_)\w*",
    "atomics": r"(?:unsafeA|safeA|a)tomic(?:Add|Sub|Exch|Min|Max|Inc|Dec|CAS|And|Or|Xor)(?:_block|_system|NoRet)?"
    r"|__(?:hip|nv)_atomic_\w+|cuda::(?:std::)?atomic(?:_ref)?|__builtin_amdgcn_\w*atomic\w*"
    r"|gpuAtomic(?:Add|AddNoReturn|Mul|Max|Min)",
    "matrix_intrinsics": r"(?:load|store)_matrix_sync|b?mma_sync|__builtin_amdgcn_(?:mfma|smfmac|wmma)\w*",
    "cooperative_groups": r"this_(?:grid|thread_block|cluster|multi_grid)(?=\s*\()|tiled_partition|coalesced_threads",
    "textures": r"(?:tex|surf)(?:[123]D|Cubemap)(?:Layered)?(?:fetch|Lod|Grad|gather|read|write)?(?=\s*[<(])",
}
_SIGN = re.compile(
    r"\b(?:" + "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _SIGNS.items()) + r")\b"
    r"|\b(?P<asm>asm|__asm|__asm__)\b[\s\w]{0,80}\(|(?P<dynamic_parallelism><<<)"
)
_USE = re.compile(r"(?:(\.|->)\s*|(\b\w++|>)\s*+::\s*+)?(?:\btemplate\s+)?\b([A-Za-z_]\w*+)(?!\s*::)\s*(<)?")
_FOREIGN = frozenset({"std", "cuda", "cub", "hipcub", "thrust", "cg", "cooperative_groups", "wmma"})
# Any macro may hide `__device__`.
_MAY_BE_ON_DEVICE = re.compile(r"__\w+__|\bconstexpr\b|\b[A-Z_][A-Z0-9_]{1,}\b")
_MOST_GUESSES = 6
"""A method of an unknown object, such as `get`, that more classes than this have, says nothing."""


@dataclass(frozen=True, eq=False)
class Piece:
    """A function, a macro or a shared variable."""

    unit: Unit
    text: str
    """Empty for a function, whose body is cut from its unit when it is read."""
    line: int
    """Of the unit, where `code` begins."""
    function: Definition | None = None

    @property
    def code(self) -> str:
        return self.unit.code[self.function.body_start : self.function.end] if self.function else self.text


class Pieces:
    def __init__(self, units: Units) -> None:
        self._units = units
        self._indexed: set[Unit] = set()
        self._by_name: dict[str, list[Piece]] = defaultdict(list)
        self._methods: dict[str, list[Piece]] = defaultdict(list)
        self._of_function: dict[tuple[Unit, int], Piece] = {}

    def of(self, unit: Unit, function: Definition) -> Piece:
        self._index(unit)
        return self._of_function[unit, function.start]

    def read(self, piece: Piece) -> tuple[list[Feature], list[Call[Piece]]]:
        for unit in self._units.visible_from(piece.unit):
            self._index(unit)
        return list(self._features(piece)), list(self._calls(piece))

    def _index(self, unit: Unit) -> None:
        if unit in self._indexed:
            return
        self._indexed.add(unit)
        line, counted = 1, 0
        for function in unit.outline.functions:
            line, counted = line + unit.code.count("\n", counted, function.body_start), function.body_start
            piece = Piece(unit, "", line, function)
            self._of_function[unit, function.start] = piece
            # NVRTC can take every function of a string for the device's.
            if not (unit.file_lines or _MAY_BE_ON_DEVICE.search(unit.code, function.start, function.name_start)):
                continue
            if function.is_method and function.scope:
                self._methods[function.scope[-1]].append(piece)
            if not function.is_kernel:
                self._by_name[function.name].append(piece)
        for name, position in unit.outline.shared_variables:
            self._by_name[name].append(Piece(unit, "__shared__", unit.code.count("\n", 0, position) + 1))
        for macro in unit.lexed.macros:
            self._by_name[macro.name].append(Piece(unit, macro.body, macro.line))

    def _features(self, piece: Piece) -> Iterator[Feature]:
        """The first use of each."""
        code, line, counted, seen = piece.code, piece.line, 0, set()
        for sign in _SIGN.finditer(code):
            line, counted = line + code.count("\n", counted, sign.start()), sign.start()
            named: FeatureKind = next((each for each in _SIGNS if sign[each]), "dynamic_parallelism")
            found = self._assembly(piece, sign) if sign["asm"] else [(named, sign[0])]
            for kind, what in found:
                if (kind, what) not in seen:
                    seen.add((kind, what))
                    yield Feature(kind, what, piece.unit.file.name, piece.unit.file_line(line))

    def _assembly(self, piece: Piece, sign: re.Match[str]) -> list[tuple[FeatureKind, str]]:
        inside = sign.string[sign.end() : closing_parenthesis(sign.string, sign.end() - 1)]
        template = inside.partition(":")[0]
        text = self._units.literals.shown(template)
        # Without instructions it only restrains the compiler.
        if not text.strip('" '):
            return []
        is_whole = not re.search(r"[A-Za-z_]", template)
        return assembly_features(text.replace('" "', ""), "asm", is_amd=piece.unit.language == "hip", is_whole=is_whole)

    def _calls(self, piece: Piece) -> Iterator[Call[Piece]]:
        visible, code = self._units.visible_from(piece.unit), piece.code
        head = piece.unit.code[piece.function.parameters_start : piece.function.body_start] if piece.function else ""
        words = set(re.findall(r"\w+", f"{head} {code}"))
        for is_member, owner, name, is_called in dict.fromkeys(self._uses(code)):
            named = [each for each in self._by_name.get(name, ()) if each.unit in visible and each is not piece]
            named.sort(key=_place)
            if others := [each for each in named if each.function is None and not is_member]:
                yield Call(name, others)
            elif is_called and not named and any(name in unit.outline.declared for unit in visible):
                yield Call(name, self._defined_elsewhere(name))
            elif is_called and (call := _called(name, named, piece, is_member, owner, words)):
                yield call
            if methods := [each for each in self._unnamed_methods(name, is_made=is_called) if each.unit in visible]:
                yield Call(name, sorted(methods, key=_place), certain=False)

    def _uses(self, code: str) -> Iterator[tuple[bool, str | None, str, bool]]:
        """Whether it is an object's member, what stands before `::`, its name, and whether it is called or made."""
        for use in _USE.finditer(code):
            member, owner, name, bracket = use.groups()
            if owner in _FOREIGN or _SIGN.match(name):
                continue
            is_class, start = name in self._methods, use.end(3)
            if bracket == "<" and (is_class or name in self._by_name):
                start = (closing_angle(code, use.end() - 1) or start) + 1
            after = code[start : start + 80].lstrip()
            variable = re.match(r"\w+", after) if is_class else None
            is_handed_on = variable is not None and re.search(rf"[(,]\s*{variable[0]}\s*[,)]", code) is not None
            yield bool(member), owner, name, after.startswith(("(", "{") if is_class else "(") or is_handed_on

    def _unnamed_methods(self, owner: str, *, is_made: bool) -> list[Piece]:
        """Operators are used without their name. An object that is handed on is mostly a functor."""
        methods = self._methods.get(owner, ())
        return [each for each in methods if is_made or (each.function and each.function.name.startswith("operator"))]

    def _defined_elsewhere(self, name: str) -> list[Piece]:
        """Device code that is compiled separately has only a prototype in sight."""
        for unit in self._units.all:
            if name in unit.code:
                self._index(unit)
        return [each for each in self._by_name.get(name, ()) if each.function and not each.function.is_method]


def _place(piece: Piece) -> tuple[str, int]:
    return piece.unit.file.name, piece.line


def _called(
    name: str, named: list[Piece], caller: Piece, is_member: bool, owner: str | None, words: set[str]
) -> Call[Piece] | None:
    scopes = {each: each.function.scope for each in named if each.function}
    methods = [each for each in named if each.function and each.function.is_method and each.function.scope]
    if owner and (owned := [each for each, scope in scopes.items() if scope[-1:] == (owner,)]):
        return Call(name, owned)
    if owner or is_member:
        # The object's type is unknown, but a class that the caller names is the likely one.
        if likely := [each for each in methods if scopes[each][-1] in words]:
            return Call(name, likely, certain=False)
        guesses = methods if is_member else list(scopes)
        return Call(name, guesses, certain=False) if 0 < len(guesses) <= _MOST_GUESSES else None
    here = caller.function.scope if caller.function else ()
    # A name in a nearer scope hides those further out.
    for depth in range(len(here), -1, -1):
        if found := [each for each, scope in scopes.items() if _named_part(scope) == _named_part(here[:depth])]:
            return Call(name, found)
    free = [each for each in scopes if each not in methods or scopes[each][-1] == name]
    return Call(name, free) if free else None


def _named_part(scope: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(filter(None, scope))
