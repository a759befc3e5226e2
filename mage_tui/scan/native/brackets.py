"""Finding one's way by brackets, in code that is clear of comments and literals."""

import re

_ROUND = re.compile(r"[()]")
_ANGLED = re.compile(r"->|<=|>=|<<|[<>(){};]")
_LISTED = re.compile(r"[,()\[\]{}]")
_LONGEST_TEMPLATE = 8000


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
