"""Clears C++ of comments, literals and directives, so that its brackets can be trusted. Lines keep their numbers.

It expands the macros that define, launch or name kernels. What one gives stays on the line of its use.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from mage_tui.scan.native.launch_calls import LAUNCH_SIGN, LAUNCHERS
from mage_tui.scan.native.syntax import closing_parenthesis, split_at_commas

_STRING = r'"(?:\\.|[^"\\\n])*+"?'
_COMMENT_OR_LITERAL = re.compile(
    r"//(?:\\\n|[^\n])*+|/\*.*?(?:\*/|\Z)"
    r'|R"(?P<fence>[^\s()\\"]{0,16})\((?P<raw>.*?)(?:\)(?P=fence)"|\Z)'
    rf"|{_STRING}(?:\s*+{_STRING})*+"
    # After a digit, it separates thousands.
    r"|'(?<![0-9A-Fa-f]')(?:\\.|[^'\\\n]){1,10}+'",
    re.DOTALL,
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)((?:\\[ \t]*\n|[^\n])*+)", re.MULTILINE)
_CONTINUATION = re.compile(r"\\[ \t]*\n")
_DEFINITION = re.compile(r"\s*(\w+)(?:\(([^)]*)\))?(.*)", re.DOTALL)
_STAND_IN = re.compile(r'"(\d+)"|__hole(\d+)__')
WORD = re.compile(r"[A-Za-z_]\w*")
_OPENING = re.compile(r"\s*\(")
_KERNEL_HEAD = re.compile(r"__global__(?:\s|\w*LAUNCH_BOUNDS\w*\([^;{}]*?\)|__\w+__\s*\([^;{}]*?\)|\w++){0,60}+\(")
_CALLED = re.compile(r"\b(\w++)\s*\(")
_MOST_DEPTH = 12
_MOST_GROWTH = 4 << 20


class Literals:
    """Strings, and the holes of templates, are replaced by their numbers here."""

    def __init__(self) -> None:
        self._texts: list[str] = []

    def string(self, text: str) -> str:
        self._texts.append(text)
        return f'"{len(self._texts) - 1}"'

    def hole(self, text: str) -> str:
        self._texts.append(text)
        return f"__hole{len(self._texts) - 1}__"

    def shown(self, code: str) -> str:
        """As it was written, on one line."""
        return " ".join(_STAND_IN.sub(self._original, code).split())

    def _original(self, match: re.Match[str]) -> str:
        number = int((match[1] or match[2])[:12])
        return self._texts[number] if number < len(self._texts) else match[0]


@dataclass(frozen=True)
class Macro:
    name: str
    parameters: tuple[str, ...] | None
    body: str
    """With the line breaks of its definition."""
    line: int


@dataclass
class Lexed:
    code: str = ""
    macros: list[Macro] = field(default_factory=list)
    includes: list[str] = field(default_factory=list)
    sources: list[tuple[int, int, str]] = field(default_factory=list)
    """The first line, last line and text of each string that holds device code, as for NVRTC."""


def lex(text: str, literals: Literals) -> Lexed:
    lexed = Lexed()

    def cleared(match: re.Match[str]) -> str:
        written = match[0]
        # As continuations, or a comment of several lines would end the directive that it is in.
        breaks = "\\\n" * written.count("\n")
        if written[0] == "/":
            return f" {breaks}"
        if "__global__" in written or "__device__" in written:
            line = text.count("\n", 0, match.start()) + 1
            lexed.sources.append((line, line + written.count("\n"), match["raw"] or _unquoted(written)))
        return literals.string(written) + breaks

    code = _without_directives(_COMMENT_OR_LITERAL.sub(cleared, text), lexed, literals)
    lexed.code = _CONTINUATION.sub("\n", code)
    return lexed


def _unquoted(strings: str) -> str:
    text = "".join(each[1:-1] for each in re.findall(_STRING, strings, re.DOTALL))
    return re.sub(r"\\(.)", lambda match: {"n": "\n", "t": " ", "\n": ""}.get(match[1], match[1]), text, flags=re.S)


@dataclass
class _Conditional:
    start: int
    """The piece at which the present branch begins."""
    is_dead: bool
    """The present branch is never compiled, as after `#if 0`."""
    is_decided: bool
    """A branch that is always compiled has come."""
    has_fragment: bool = False


def _without_directives(code: str, lexed: Lexed, literals: Literals) -> str:
    """Every branch that may be compiled stays. Of branches that are only fragments of a statement, the first does."""
    pieces: list[str] = []
    open_ones: list[_Conditional] = []
    position, line = 0, 1
    for match in _DIRECTIVE.finditer(code):
        line += code.count("\n", position, match.start())
        pieces += [code[position : match.start()], "\n" * match[0].count("\n")]
        keyword, rest = match[1], _CONTINUATION.sub("\n", match[2])
        condition = rest.strip(" \t\n()") if keyword in ("if", "elif") else None
        if keyword in ("if", "ifdef", "ifndef"):
            open_ones.append(_Conditional(len(pieces), condition in ("0", "false"), condition in ("1", "true")))
        elif keyword.startswith(("el", "endif")) and open_ones:
            _end_branch(last := open_ones[-1], pieces)
            last.start, last.is_dead = len(pieces), last.is_decided or condition in ("0", "false")
            if keyword == "endif":
                open_ones.pop()
        elif not any(each.is_dead for each in open_ones):
            if keyword == "include":
                lexed.includes.append(literals.shown(rest).strip('<>"'))
            elif keyword == "define" and (parts := _DEFINITION.match(rest)):
                names = None if parts[2] is None else tuple(filter(None, map(str.strip, parts[2].split(","))))
                body_line = line + rest.count("\n", 0, parts.start(3))
                lexed.macros.append(Macro(parts[1], names, parts[3], body_line))
        position, line = match.end(), line + match[0].count("\n")
    return "".join([*pieces, code[position:]])


def _end_branch(conditional: _Conditional, pieces: list[str]) -> None:
    branch = "".join(pieces[conditional.start :])
    is_balanced = branch.count("{") == branch.count("}") and branch.count("(") == branch.count(")")
    is_fragment = not is_balanced or (bool(branch.strip()) and ";" not in branch and "}" not in branch)
    if conditional.is_dead or (is_fragment and conditional.has_fragment):
        branch = "\n" * branch.count("\n")
    elif is_fragment:
        conditional.has_fragment = True
    pieces[conditional.start :] = [branch]


class TooLarge(Exception):
    """Macros that use each other can grow without bound."""


def telling_macros(macros: Iterable[Macro], codes: Iterable[str]) -> set[str]:
    """The names of those that define, launch or name a kernel, themselves or through others."""
    heads = (head for code in codes for head in _KERNEL_HEAD.findall(code))
    kernels = {name for head in heads for name in _CALLED.findall(head)[-1:]}
    # Portability headers define these as nothing, or as each other.
    ours = [macro for macro in macros if macro.name not in LAUNCHERS and macro.name != "__global__"]
    found = {macro.name for macro in ours if "__global__" in macro.body or LAUNCH_SIGN.search(macro.body)}
    others = [(each.name, {*WORD.findall(each.body)} - {*(each.parameters or ())}) for each in ours if found or kernels]
    found |= {name for name, words in others if not words.isdisjoint(kernels)}
    while more := {name for name, words in others if name not in found and not words.isdisjoint(found)}:
        found |= more
    return found


def expand(code: str, names: set[str], macro_at: Callable[[str, int], Macro | None]) -> str:
    """`macro_at` gives the definition of a name that holds on a line."""
    budget = _MOST_GROWTH

    def expanded(text: str, line: int, within: frozenset[str]) -> str:
        nonlocal budget
        pieces, position, counted = [], 0, 0
        for word in WORD.finditer(text):
            if word[0] not in names or word[0] in within or word.start() < position:
                continue
            line, counted = line + text.count("\n", counted, word.start()), word.start()
            macro = macro_at(word[0], line)
            use = macro and _use(macro, text, word.end())
            if not use:
                continue
            body, end = use
            budget -= len(body) + 1
            if budget < 0 or len(within) > _MOST_DEPTH:
                raise TooLarge
            inner = expanded(body.replace("\n", " "), line, within | {word[0]})
            pieces += [text[position : word.start()], f" {inner} ", "\n" * text.count("\n", word.start(), end)]
            position = end
        return "".join([*pieces, text[position:]])

    return expanded(code, 1, frozenset()) if names and not names.isdisjoint(WORD.findall(code)) else code


def _use(macro: Macro, text: str, after_name: int) -> tuple[str, int] | None:
    """What a use of it stands for, and where that use ends."""
    if macro.parameters is None:
        return macro.body, after_name
    opening = _OPENING.match(text, after_name)
    closing = opening and closing_parenthesis(text, opening.end() - 1)
    if not opening or not closing:
        return None
    given = split_at_commas(text[opening.end() : closing])
    values = {}
    for index, name in enumerate(macro.parameters):
        if name.endswith("..."):
            values[name[:-3].strip() or "__VA_ARGS__"] = ", ".join(given[index:])
        else:
            values[name] = given[index] if index < len(given) else ""
    body = WORD.sub(lambda word: values.get(word[0], word[0]), macro.body)
    return re.sub(r",\s*(?=\))", "", "".join(part.strip() for part in body.split("##"))), closing + 1
