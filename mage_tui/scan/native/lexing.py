"""Clears C++ of comments, literals and directives, so that its brackets can be trusted. Lines keep their numbers."""

import re
from dataclasses import dataclass, field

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
