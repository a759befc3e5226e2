"""What a local variable that is launched may hold."""

import re
from functools import lru_cache

from mage_tui.scan.native import syntax
from mage_tui.scan.native.brackets import closing_parenthesis, pairs
from mage_tui.scan.native.outline import Definition

_LAMBDA = re.compile(r"(?:\b(\w++)\s*=\s*)?\[[^\[\]]*\]\s*(?:<[^()]*>\s*)?\(([^{};]*)\)[^{};()]*\{")
_AFTER_A_TYPE = re.compile(r"(?<!\belse)(?<=[\w>*&])[\s*&]+\Z")


def values_of(name: str, code: str, function: Definition, before: int) -> list[tuple[str, int]]:
    """Each expression that it has been given since it was last declared, and where."""
    start, found = _as_a_lambdas_parameter(name, code, function, before)
    for match in (each for each in _assignments(name, code, function) if start <= each.start() < before):
        if match["opening"]:
            arguments = code[match.end() : closing_parenthesis(code, match.start("opening"))]
            found.append((arguments.rpartition(",")[2], match.start()))
            continue
        if _AFTER_A_TYPE.search(code[max(match.start() - 40, 0) : match.start()]):
            found.clear()
        found.append((match["value"], match.start()))
    return found


# A function may hold thousands of launches, and each asks.
@lru_cache(maxsize=16)
def _assignments(name: str, code: str, function: Definition) -> list[re.Match[str]]:
    assigned = rf"(?<![\w.>]){name}\s*(?:\)\s*\([^;=]*\)\s*|\[[^\];]*\]\s*)?=(?!=)(?=(?P<value>[^;]*))"
    looked_up = rf"(?:cu|hip)(?:Module|Library)Get(?:Function|Kernel)\s*(?P<opening>\()\s*&\s*{name}\b"
    return list(re.compile(f"{assigned}|{looked_up}").finditer(code, function.body_start, function.end))


@lru_cache(maxsize=16)
def _lambdas(code: str, function: Definition) -> list[re.Match[str]]:
    return list(_LAMBDA.finditer(code, function.body_start, function.end))


def _as_a_lambdas_parameter(
    name: str, code: str, function: Definition, position: int
) -> tuple[int, list[tuple[str, int]]]:
    """Where its scope begins, and what the lambda's callers pass for it."""
    lambdas = [each for each in _lambdas(code, function) if each.end() <= position and name in each[2]]
    for found in reversed(lambdas):
        names = [each.name for each in syntax.parameters(found[2])]
        end = found.end() + pairs(code[found.end() - 1 : function.end], "{", "}").get(0, 0)
        if name not in names or end <= position:
            continue
        # An empty value still says that the name is a variable's, and no kernel's.
        passed = [("", found.start())]
        for call in re.compile(rf"\b{found[1]}\s*\(").finditer(code, end, function.end) if found[1] else ():
            given = syntax.expressions(code[call.end() : closing_parenthesis(code, call.end() - 1)])
            passed += [(each, call.start()) for each in given[names.index(name) :][:1]]
        return found.end(), passed
    return function.body_start, []
