"""Finds a kernel's symbol again from its demangled name."""

import re

MOST_WORDS = 3
_WORD = re.compile(r"[A-Za-z_]\w*")
_NOT_IN_SYMBOLS = re.compile(
    r"void|bool|char\w*|short|int|long|signed|unsigned|float|double|const|volatile|true|false|lambda|instance|operator"
    r"|anonymous|namespace|unnamed|type|auto|decltype|sizeof|nullptr|noexcept|restrict|wchar_t|__int128|_Float\d+|T\d+"
    r"|std|allocator|basic_\w+|string|parm|abi|__vector"
)
"""The language's own words, and the names that are abbreviated."""


def symbol_pattern(full_name: str) -> str:
    """A regular expression that its mangled name matches, and few others: the function, and its longest arguments."""
    if re.fullmatch(r"[\w$.]+", full_name):
        return f"^{re.escape(full_name)}$"
    name = re.sub(r"\(anonymous namespace\)|<unnamed>|\[abi:\w+\]", "", full_name)
    function = _function(name)
    if function is None:
        return "."
    arguments = name[function.end() : _end_of_brackets(name, function.end())]
    # A word is spelled out only once in a symbol; after that it is referred to by number.
    seen = set(_WORD.findall(name[: function.end()]))
    words = dict.fromkeys(word for word in re.findall(r"\b[A-Za-z_]\w*", arguments) if word not in seen)
    telling = sorted((word for word in words if not _NOT_IN_SYMBOLS.fullmatch(word)), key=len)[-(MOST_WORDS - 1) :]
    return ".*".join(f"{len(word)}{word}" for word in (function[0], *(each for each in words if each in telling)))


def _function(name: str) -> re.Match[str] | None:
    """The last word outside all brackets."""
    found, at = None, 0
    while at < len(name):
        if word := _WORD.match(name, at):
            found, at = found if _NOT_IN_SYMBOLS.fullmatch(word[0]) else word, word.end()
        else:
            at = max(_end_of_brackets(name, at), at + 1)
    return found


def _end_of_brackets(name: str, start: int) -> int:
    """`start` itself if none open there. Inside round ones, angles may be comparisons."""
    angles = rounds = 0
    for at in range(start, len(name)):
        rounds += (name[at] == "(") - (name[at] == ")")
        angles += 0 if rounds else (name[at] == "<") - (name[at] == ">")
        if angles <= 0 and rounds <= 0:
            return at + (at > start)
    return len(name)
