"""Expands the macros that define, launch or name kernels. What one gives stays on the line of its use."""

import re
from collections.abc import Callable, Iterable

from mage_tui.scan.native.brackets import closing_parenthesis, split_at_commas
from mage_tui.scan.native.launch_calls import LAUNCH_SIGN, LAUNCHERS
from mage_tui.scan.native.lexing import Macro

WORD = re.compile(r"[A-Za-z_]\w*")
_OPENING = re.compile(r"\s*\(")
_KERNEL_HEAD = re.compile(r"__global__(?:\s|\w*LAUNCH_BOUNDS\w*\([^;{}]*?\)|__\w+__\s*\([^;{}]*?\)|\w++){0,60}+\(")
_CALLED = re.compile(r"\b(\w++)\s*\(")
_MOST_DEPTH = 12
_MOST_GROWTH = 4 << 20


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
