"""The project's C++ texts, be they files or strings: which of them each one sees, and a kernel's head in one."""

import re
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mage_tui.scan.native.outline import Definition, Outline, outline
from mage_tui.scan.native.preprocessing import Lexed, Literals, Macro, TooLarge, expand, lex, telling_macros
from mage_tui.scan.native.syntax import closing_parenthesis, hollowed, parameters_in, template_parameters_in
from mage_tui.scan.source_files import NATIVE_SUFFIXES, Embedded, Files, SourceFile, lines_of_string, nearest
from mage_tui.scanned import Language, Parameter

# Those of f-strings, `format`, Jinja, `string.Template` and `%`.
_HOLE = re.compile(r"\{\{ *[\w.|]+(?:\([^{}\n]*\))? *\}\}|\$?\{[A-Za-z_][\w.]*\}|\$[A-Za-z_]\w*|%\(\w+\)[sd]|%s\b")
_HIP = re.compile(r"\bhip(?:Launch|ExtLaunch|ThreadIdx_|BlockIdx_|Malloc|Stream_t)|\b__builtin_amdgcn_")
_CUDA = re.compile(r"\bcuda[A-Z]|\b__CUDA_ARCH__\b")
_MOST_FOLDERS_UP = 4
_TEMPLATE = re.compile(r"\btemplate\s*<(\s*)>")
_ATTRIBUTE = re.compile(r"\b(?:__(?:launch_bounds|cluster_dims|maxnreg)__|\w*LAUNCH_BOUNDS\w*)\s*\(\s*\)")
_FIRST_WORD = re.compile(rf"\b(?:template|extern|static|inline|void|__global__)\b|{_ATTRIBUTE.pattern}")


@dataclass(eq=False)
class Unit:
    file: SourceFile
    lexed: Lexed
    file_lines: Sequence[int] | None = None
    """For a string, the line of the file on which each of its own lies."""
    code: str = ""
    """With its kernels' and launches' macros expanded."""

    @cached_property
    def outline(self) -> Outline:
        return outline(self.code)

    @cached_property
    def language(self) -> Language:
        """Code that is written for both counts as CUDA."""
        includes = self.lexed.includes
        is_hip = any(each.startswith("hip/") for each in includes) or _HIP.search(self.code)
        is_cuda = any(each.startswith("cuda") for each in includes) or _CUDA.search(self.code)
        return "hip" if ".hip" in self.file.path.suffixes or (is_hip and not is_cuda) else "cuda"

    def line_at(self, position: int) -> int:
        return self.file_line(bisect_right(self._line_starts, position))

    def file_line(self, line: int) -> int:
        return self.file_lines[min(line, len(self.file_lines)) - 1] if self.file_lines else line

    def function_at(self, position: int) -> Definition | None:
        functions = self.outline.functions
        index = bisect_right(functions, position, key=lambda function: function.start) - 1
        return functions[index] if index >= 0 and position < functions[index].end else None

    @cached_property
    def _line_starts(self) -> Sequence[int]:
        return array("I", [0, *(match.end() for match in re.finditer("\n", self.code))])


class Units:
    def __init__(self, files: Files, strings: Sequence[Embedded]) -> None:
        self.literals = Literals()
        self.all: list[Unit] = []
        self._files = files
        self._of_file: dict[SourceFile, list[Unit]] = defaultdict(list)
        self._paths_by_name: dict[str, list[Path]] = defaultdict(list)
        self._visible: dict[Unit, frozenset[Unit]] = {}
        self._headers: dict[tuple[str, str], SourceFile | None] = {}
        for file in files.scanned:
            if file.path.suffix.lower() in NATIVE_SUFFIXES:
                self._paths_by_name[file.path.name].append(file.path)
                self._add(file, file.text)
        for string in strings:
            self._add_string(string)
        # This loop also meets the headers from outside the scan, which it adds.
        self._includes = {unit: list(self._included_by(unit)) for unit in self.all}
        self.macros: dict[str, list[tuple[Unit, Macro]]] = defaultdict(list)
        for unit in self.all:
            for macro in unit.lexed.macros:
                self.macros[macro.name].append((unit, macro))
        telling = telling_macros(
            (macro for unit in self.all for macro in unit.lexed.macros), (unit.lexed.code for unit in self.all)
        )
        for unit in self.all:
            unit.code, unit.lexed.code = self._expanded(unit, telling), ""

    def visible_from(self, unit: Unit) -> frozenset[Unit]:
        """Itself, and all that it includes. The strings of one file are taken to be compiled together."""
        if unit not in self._visible:
            found = list(self._of_file[unit.file]) if unit.file_lines else [unit]
            seen = set(found)
            for each in found:
                new = [other for other in self._includes[each] if other not in seen]
                seen.update(new)
                found += new
            self._visible[unit] = frozenset(seen)
        return self._visible[unit]

    def _add(self, file: SourceFile, text: str, file_lines: Sequence[int] | None = None) -> None:
        unit = Unit(file, lex(text, self.literals), file_lines)
        self.all.append(unit)
        self._of_file[file].append(unit)
        if file_lines is None:
            for first, last, source in unit.lexed.sources:
                self._add_string(Embedded(file, source, lines_of_string(file, first, last, source)))

    def _add_string(self, string: Embedded) -> None:
        self._add(string.file, _HOLE.sub(lambda hole: self.literals.hole(hole[0]), string.text), string.file_lines)

    def _included_by(self, unit: Unit) -> Iterator[Unit]:
        folder = str(unit.file.path.parent)
        for name in unit.lexed.includes:
            if (name, folder) not in self._headers:
                self._headers[name, folder] = self._header(name, unit.file.path)
            if file := self._headers[name, folder]:
                if file not in self._of_file:
                    self._add(file, file.text)
                yield self._of_file[file][0]

    def _header(self, name: str, includer: Path) -> SourceFile | None:
        """The compiler's search path is unknown, so the nearest file of that name is taken."""
        wanted = Path(name)
        # Such as <cuda/atomic> has no suffix, but <vector> is no file of the project.
        is_header = wanted.suffix.lower() in NATIVE_SUFFIXES or (not wanted.suffix and len(wanted.parts) > 1)
        if wanted.is_absolute() or not is_header:
            return None
        if beside := self._files.at(includer.parent / wanted):
            return beside
        alike = self._paths_by_name.get(wanted.name, [])
        if fitting := [path for path in alike if path.parts[-len(wanted.parts) :] == wanted.parts]:
            return self._files.at(nearest(fitting, includer)[0])
        # Not so far up as to find the system's own headers.
        above = [each for each in includer.parents[:_MOST_FOLDERS_UP] if len(each.parts) > 2 and each.name != "local"]
        places = (folder / inner / wanted for folder in above for inner in ("", "include"))
        return next(filter(None, map(self._files.at, places)), None)

    def _expanded(self, unit: Unit, telling: set[str]) -> str:
        def macro_at(name: str, line: int) -> Macro | None:
            defined = self.macros[name]
            own = [macro for owner, macro in defined if owner is unit and macro.line <= line]
            seen = [macro for owner, macro in defined if owner is not unit and owner in self.visible_from(unit)]
            # A header may count on what was included before it.
            is_unique = len({owner for owner, _ in defined}) == 1 and defined[0][0] is not unit
            options = own[::-1] or seen or [macro for _, macro in defined if is_unique]
            # Of `#if __CUDACC__ ... #else`, the branch for the device.
            return next((each for each in options if "__global__" in each.body), options[0] if options else None)

        try:
            return expand(unit.lexed.code, telling, macro_at)
        except TooLarge:
            self._files.skip(unit.file.path, "its macros, which expand to too much")
            return unit.lexed.code


@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel's head: its template, name, parameters and attributes."""

    unit: Unit
    function: Definition

    @property
    def namespaces(self) -> tuple[str, ...]:
        return tuple(filter(None, self.function.scope))

    @property
    def start(self) -> int:
        """Past any macros that stand before it without a semicolon."""
        word = _FIRST_WORD.search(self._lead)
        return self.function.start + (word.start() if word else 0)

    @property
    def is_private(self) -> bool:
        """Only code that includes it can launch it."""
        return "" in self.function.scope or bool(self.unit.file_lines) or "static" in self._lead.split()

    @property
    def attributes(self) -> list[str]:
        return [self._written(match.span()) for match in _ATTRIBUTE.finditer(self._lead)]

    @cached_property
    def parameters(self) -> list[Parameter]:
        return [*template_parameters_in(self._template or ""), *parameters_of(self.unit, self.function)]

    @property
    def signature(self) -> str:
        name = self.unit.code[self.function.name_start : self.function.parameters_start].strip()
        template = "" if self._template is None else f"template <{self._template.strip()}> "
        return f"{template}{name}({_parameter_list(self.unit, self.function).strip()})"

    def takes(self, count: int) -> bool:
        passed = [each for each in self.parameters if not each.is_constant]
        is_variadic = any("..." in (each.type or "") for each in passed)
        return is_variadic or sum(each.default is None for each in passed) <= count <= len(passed)

    @cached_property
    def _lead(self) -> str:
        return hollowed(self.unit.code[self.function.start : self.function.name_start])

    @property
    def _template(self) -> str | None:
        found = list(_TEMPLATE.finditer(self._lead))
        return self._written(found[-1].span(1)) if found else None

    def _written(self, span: tuple[int, int]) -> str:
        return self.unit.code[self.function.start + span[0] : self.function.start + span[1]]


def parameters_of(unit: Unit, function: Definition) -> Sequence[Parameter]:
    return parameters_in(_parameter_list(unit, function))


def _parameter_list(unit: Unit, function: Definition) -> str:
    head = unit.code[function.parameters_start : function.body_start]
    return head[1 : closing_parenthesis(head, 0)]
