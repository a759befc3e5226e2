"""A kernel's head: its template, name, parameters and attributes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mage_tui.scan.native import syntax
from mage_tui.scan.native.brackets import closing_parenthesis, hollowed
from mage_tui.scan.native.outline import Definition
from mage_tui.scan.native.units import Unit
from mage_tui.scanned import Parameter

_TEMPLATE = re.compile(r"\btemplate\s*<(\s*)>")
_ATTRIBUTE = re.compile(r"\b(?:__(?:launch_bounds|cluster_dims|maxnreg)__|\w*LAUNCH_BOUNDS\w*)\s*\(\s*\)")
_FIRST_WORD = re.compile(rf"\b(?:template|extern|static|inline|void|__global__)\b|{_ATTRIBUTE.pattern}")


@dataclass(frozen=True, eq=False)
class Kernel:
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
        return [*syntax.template_parameters(self._template or ""), *parameters_of(self.unit, self.function)]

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
    return syntax.parameters(_parameter_list(unit, function))


def _parameter_list(unit: Unit, function: Definition) -> str:
    head = unit.code[function.parameters_start : function.body_start]
    return head[1 : closing_parenthesis(head, 0)]
