"""Matches brackets, and splits signatures and argument lists, in code that is clear of comments and literals.

Lists go through tree-sitter, since only a parser tells a template's commas from a list's.
"""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

from mage_tui.scanned import Parameter

_ROUND = re.compile(r"[()]")
_ANGLED = re.compile(r"->|<=|>=|<<|[<>(){};]")
_LISTED = re.compile(r"[,()\[\]{}]")
_LONGEST_TEMPLATE = 8000
_TYPE_WORDS = re.compile(r"const|volatile|__restrict(?:__)?|(?:un)?signed|char|short|int|long|float|double|bool")
_FUNCTION_POINTER = re.compile(r"\(\s*[*&]\s*(\w+)\s*\)")
_LAST_WORD = re.compile(r"(?<=[\s*&>.])(\w+)\s*(?:\[[^\]]*\]\s*)*$")


def pairs(code: str, opening: str, closing: str) -> dict[int, int]:
    """Where each bracket that is ever closed closes."""
    found, open_ones = {}, []
    for match in re.finditer(f"[{opening}{closing}]", code):
        if match[0] == opening:
            open_ones.append(match.start())
        elif open_ones:
            found[open_ones.pop()] = match.start()
    return found


def closing_parenthesis(code: str, opening: int) -> int | None:
    depth = 0
    for match in _ROUND.finditer(code, opening):
        depth += 1 if match[0] == "(" else -1
        if depth == 0:
            return match.start()
    return None


def closing_angle(code: str, opening: int) -> int | None:
    """None where the `<` is a comparison."""
    angles = parentheses = 0
    for match in _ANGLED.finditer(code, opening, opening + _LONGEST_TEMPLATE):
        sign = match[0]
        parentheses += (sign in "({") - (sign in ")}")
        if sign == ";" or parentheses < 0:
            return None
        if not parentheses:
            angles += (sign == "<") - (sign == ">")
            if not angles:
                return match.start()
    return None


def opening_bracket(code: str, closing: int) -> int | None:
    """Of the `)`, `]` or `>` at `closing`."""
    depth = nested = 0
    close = code[closing]
    start = {")": "(", "]": "[", ">": "<"}[close]
    for position in range(closing, max(closing - _LONGEST_TEMPLATE, -1), -1):
        sign = code[position]
        if sign == ";":
            return None
        if close == ">":
            nested += (sign == ")") - (sign == "(")
            if nested or code.startswith(("<=", ">=", "<<"), position) or code[position - 1 : position + 1] in "-> <<":
                continue
        depth += (sign == close) - (sign == start)
        if not depth:
            return position
    return None


def split_at_commas(code: str) -> list[str]:
    """As the preprocessor does, which knows no templates."""
    parts, start, depth = [], 0, 0
    for match in _LISTED.finditer(code):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if match[0] == "," and not depth:
            parts.append(code[start : match.start()].strip())
            start = match.end()
    return [*parts, code[start:].strip()] if code.strip() else []


def hollowed(code: str) -> str:
    """The same length, with blanks inside its parentheses and its templates' brackets."""
    pieces, position = [], 0
    for match in re.finditer(r"\(|(?<!<)<(?![<=])", code):
        start = match.start()
        if start < position or (match[0] == "<" and code[max(start - 12, 0) : start].rstrip().endswith("operator")):
            continue
        end = closing_parenthesis(code, start) if match[0] == "(" else closing_angle(code, start)
        if end is not None:
            pieces += [code[position : start + 1], " " * (end - start - 1)]
            position = end
    return "".join([*pieces, code[position:]])


def expressions_in(code: str) -> list[str]:
    """The items of a call's arguments, or of a launch's configuration."""
    listed = _parsed(f"void f() {{ g({code}); }}", "argument_list")
    return _split(code) if listed is None else [_text(each) for each in listed.named_children]


@lru_cache(maxsize=256)
def parameters_in(code: str) -> Sequence[Parameter]:
    if code.strip() == "void":
        return []
    listed = _parsed(f"void f({code}) {{}}", "parameter_list")
    if listed is not None:
        return [_parameter(each) for each in listed.named_children]
    # A macro among them, such as RESTRICT, spoils only its own.
    each_alone = [(part, _parsed(f"void f({part}) {{}}", "parameter_list")) for part in _split(code)]
    return [
        _parameter(node.named_children[0]) if node and node.named_children else _unparsed(part)
        for part, node in each_alone
    ]


def template_parameters_in(code: str) -> list[Parameter]:
    found = (_unparsed(part) for part in _split(code))
    return [Parameter(each.name, each.type, each.default, is_constant=True) for each in found]


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_cuda.language()))


def _parsed(code: str, kind: str) -> Node | None:
    """The outermost node of this kind, or None if the code has an error."""
    root = _parser().parse(code.encode(errors="replace")).root_node
    waiting = [] if root.has_error else [root]
    for node in waiting:
        if node.type == kind:
            return node
        waiting += node.named_children
    return None


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _parameter(node: Node) -> Parameter:
    name = node.child_by_field_name("declarator")
    while name is not None and name.type != "identifier":
        inner = name.child_by_field_name("declarator")
        wraps = name.type in ("reference_declarator", "parenthesized_declarator", "variadic_declarator")
        name = inner or (name.named_children[-1] if wraps and name.named_children else None)
    default = node.child_by_field_name("default_value")
    written = (node.text or b"")[: default.start_byte - node.start_byte if default else None].rstrip(b"= \t\n")
    if name is not None:
        written = written[: name.start_byte - node.start_byte] + written[name.end_byte - node.start_byte :]
    return Parameter(name and _text(name), written.decode(errors="replace").strip(), default and _text(default))


def _unparsed(code: str) -> Parameter:
    equals = hollowed(code).find("=")
    declaration, default = (code, None) if equals < 0 else (code[:equals].strip(), code[equals + 1 :].strip())
    name = _FUNCTION_POINTER.search(declaration) or _LAST_WORD.search(declaration)
    if name is None or _TYPE_WORDS.fullmatch(name[1]):
        return Parameter(None, declaration, default)
    return Parameter(name[1], (declaration[: name.start(1)] + declaration[name.end(1) :]).strip(), default)


def _split(code: str) -> list[str]:
    parts, position, hollow = [], 0, hollowed(code)
    for part in split_at_commas(hollow):
        position = hollow.index(part, position)
        parts.append(code[position : position + len(part)])
        position += len(part)
    return parts
