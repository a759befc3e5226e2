"""Cuts a file into its definitions. An error in one does not spread to the next."""

import re
from dataclasses import dataclass, field

from mage_tui.scan.native.syntax import hollowed, pairs

GLOBAL = re.compile(r"\b__global__\b")
_STRUCTURE = re.compile(r"[({};]")
_NAMESPACE = re.compile(r"\bnamespace\b\s*(?:\[\[.*?\]\]\s*)?([\w:]*)(?:\s*\w+\s*\(\s*\))?\s*$")
_LINKAGE = re.compile(r'\bextern\s*"\d+"\s*$')
_CLASS = re.compile(r"\b(?:class|struct|union)\s+(?:\w+\s*\(\s*\)\s*|\w+\s+(?=\w)(?!final))*([\w:]*)[^()=]*$")
_CALLED = re.compile(
    r"(?<![\w~])(?<!\w::)((?:\w++\s*+(?:<\s*+>\s*+)?::\s*+)*+)(operator\b\s*(?:\(\s*\)|[^(]*)|~?\w++)\s*+(<\s*+>)?\s*+\("
)
_AFTER_PARAMETERS = re.compile(r"\)[\s\w&]*(?:->|:(?!:))|\)\s*(?:const\s*)?requires\b")
_NO_NAME = re.compile(
    r"__(?:attribute|launch_bounds|cluster_dims|maxnreg|align)__|__declspec|noexcept|decltype|requires|throw|alignas"
    r"|if|for|while|switch|catch"
)
_SHARED_VARIABLE = re.compile(r"\b__shared__\b[^=]*?(\w+)\s*(?:\[[^\]]*\]\s*)*$")
_LONGEST_HEAD = 20_000


@dataclass(frozen=True)
class Definition:
    """Positions are in the file's code."""

    name: str
    scope: tuple[str, ...]
    """Its namespaces and classes. An unnamed namespace is an empty string."""
    start: int
    name_start: int
    parameters_start: int
    body_start: int
    end: int
    is_kernel: bool = False
    is_method: bool = False


@dataclass
class Outline:
    functions: list[Definition] = field(default_factory=list)
    shared_variables: list[tuple[str, int]] = field(default_factory=list)
    """Those outside any function, and where each is."""
    declared: set[str] = field(default_factory=set)
    """Device functions of which there is a prototype."""
    problems: list[tuple[int, str]] = field(default_factory=list)


def outline(code: str) -> Outline:
    found = Outline()
    braces, parentheses = pairs(code, "{", "}"), pairs(code, "(", ")")
    scopes: list[tuple[tuple[str, ...], bool]] = [((), False)]
    start = position = 0
    while match := _STRUCTURE.search(code, position):
        at, position = match.start(), match.end()
        if match[0] == "(":
            if at in parentheses and code.find("__global__", at, parentheses[at]) < 0:
                position = parentheses[at] + 1
            continue
        start = max(start, at - _LONGEST_HEAD)
        head, (scope, in_class) = code[start:at], scopes[-1]
        if match[0] == ";":
            _declare(head, start, found)
        elif match[0] == "}":
            del scopes[max(len(scopes) - 1, 1) :]
        elif inner := _scope_opened_by(hollow := hollowed(head)):
            scopes.append(((*scope, *inner[0]), inner[1]))
        else:
            position, is_closed = _end_of_body(code, at, braces.get(at))
            if function := _function(hollow, start, position, scope, in_class):
                found.functions.append(function)
                if not is_closed and function.is_kernel:
                    found.problems.append((function.name_start, "the end of this kernel, whose braces do not match"))
            elif keyword := GLOBAL.search(head):
                found.problems.append((start + keyword.start(), "a kernel whose signature cannot be read"))
        start = position
    _declare(code[start:][:_LONGEST_HEAD], start, found, is_ended=False)
    return found


def _declare(statement: str, start: int, found: Outline, *, is_ended: bool = True) -> None:
    if keyword := GLOBAL.search(statement):
        if not is_ended or statement.count("(") != statement.count(")"):
            found.problems.append((start + keyword.start(), "a kernel whose signature cannot be read"))
    elif variable := _SHARED_VARIABLE.search(statement):
        found.shared_variables.append((variable[1], start + variable.start()))
    elif "__device__" in statement and (named := _name_in(hollowed(statement))):
        found.declared.add(named[2])


def _scope_opened_by(head: str) -> tuple[list[str], bool] | None:
    """Its names, and whether it is a class."""
    if namespace := _NAMESPACE.search(head):
        return namespace[1].split("::"), False
    if _LINKAGE.search(head):
        return [], False
    kind = _CLASS.search(head)
    return (kind[1].strip(":").split("::"), True) if kind and not GLOBAL.search(head) else None


def _end_of_body(code: str, opening: int, closing: int | None) -> tuple[int, bool]:
    """No kernel is defined inside a function, so one there means that a brace is missing."""
    limit = len(code) if closing is None else closing
    intruder = GLOBAL.search(code, opening, limit)
    if closing is not None and not intruder:
        return closing + 1, True
    limit = intruder.start() if intruder else limit
    return max(code.rfind("}", opening, limit), code.rfind(";", opening, limit), opening) + 1, False


def _name_in(head: str) -> re.Match[str] | None:
    """Macros before a function look like functions too, so the last is taken."""
    keywords = list(GLOBAL.finditer(head))
    start = keywords[-1].end() if keywords else 0
    ending = None if keywords else _AFTER_PARAMETERS.search(head)
    names = _CALLED.finditer(head, start, ending.start() if ending else len(head))
    return next((each for each in reversed(list(names)) if not _NO_NAME.fullmatch(each[2])), None)


def _function(head: str, start: int, end: int, scope: tuple[str, ...], in_class: bool) -> Definition | None:
    named = _name_in(head)
    if named is None or "=" in head[named.end() :] or ")" not in head[named.end() :]:
        return None
    owners = tuple(re.findall(r"\w+", named[1]))
    is_kernel = bool(GLOBAL.search(head))
    places = (len(head) - len(head.lstrip()), named.start(2), named.end() - 1, len(head))
    first, name, parameters, body = (start + place for place in places)
    is_method = in_class or (bool(owners) and not is_kernel)
    return Definition(named[2].strip(), (*scope, *owners), first, name, parameters, body, end, is_kernel, is_method)
