"""Kernels' C++ names: demangles a symbol, parses the result, and finds the symbol again from it."""

import ctypes
import functools
import re
import sys
from dataclasses import dataclass
from typing import Any

MOST_WORDS = 3
_WORD = re.compile(r"[A-Za-z_]\w*")
_NOT_IN_SYMBOLS = re.compile(
    r"void|bool|char\w*|short|int|long|signed|unsigned|float|double|const|volatile|true|false|lambda|instance|operator"
    r"|anonymous|namespace|unnamed|type|auto|decltype|sizeof|nullptr|noexcept|restrict|wchar_t|__int128|_Float\d+|T\d+"
    r"|std|allocator|basic_\w+|string|parm|abi|__vector"
)
"""The language's own words, and the names that are abbreviated."""

_MAX_LENGTH = 8192
_MAX_DEPTH = 24

_SPELLINGS = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # Where ncu drops namespaces, it drops the bracket before `unnamed` with them.
        (r"(?<!\w)<?unnamed>::", ""),
        (r"\(anonymous namespace\)::|\[abi:\w{1,20}\]| ?\[clone [^\]]{0,40}\]", ""),
        (r"\boperator ?\(\)", "operator"),
        (r"#\d+| \(instance \d+\)", ""),
        (r"\(bool\)0", "false"),
        (r"\(bool\)1", "true"),
        (r"\([\w: ]{1,80}\)(?=-?\d)", ""),
        (r"\b(\d{1,20})u?l{0,2}\b", r"\1"),
        (r"\blong long\b", "long"),
        (r"\bunsigned (?=char|short|int|long)", "u"),
        (r"\b(?:const|signed|volatile|__restrict__|__restrict)\b", ""),
    )
)
_TOKEN = re.compile(r"-?[\w$]+|[<>(),*]")


@functools.cache
def _runtime() -> Any:
    try:
        runtime = ctypes.CDLL("/usr/lib/libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6")
    except OSError:
        return None
    runtime.__cxa_demangle.restype = ctypes.c_void_p
    runtime.__cxa_demangle.argtypes = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p]
    runtime.free.argtypes = [ctypes.c_void_p]
    return runtime


def demangle(symbol: str) -> str:
    """Uses the same routine as torch.profiler."""
    # Without the prefix test a kernel called `f` would come back as the type `float`.
    if not symbol.startswith("_Z") or _runtime() is None:
        return symbol
    address = _runtime().__cxa_demangle(symbol.encode(), None, None, None)
    if not address:
        return symbol
    try:
        return ctypes.string_at(address).decode(errors="replace")
    finally:
        _runtime().free(address)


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


@dataclass(slots=True)
class Part:
    """One word of a name: `name<arguments>(parameters)`."""

    name: str
    arguments: "list[Path] | None" = None
    parameters: "list[Path] | None" = None


Path = list[Part]
"""The words of a qualified name or a type, in order. A pointer ends in `*`."""


def parse(name: str) -> Path:
    """Parses a demangled name, as either the GNU demangler or NVIDIA's writes it.

    Takes any text, cut short or unbalanced too. What lies very far in, or very deep, is left out.
    """
    name = name[:_MAX_LENGTH]
    for pattern, replacement in _SPELLINGS:
        name = pattern.sub(replacement, name)
    outermost: Path = []
    open_lists = [[outermost]]
    for token in _TOKEN.findall(name):
        path = open_lists[-1][-1]
        if token in ("<", "("):
            inner: list[Path] = [[]]
            if path and len(open_lists) <= _MAX_DEPTH:
                if token == "<":
                    path[-1].arguments = inner
                else:
                    path[-1].parameters = inner
            open_lists.append(inner)
        elif token in (">", ")"):
            if len(open_lists) > 1:
                open_lists.pop()
        elif token == ",":
            open_lists[-1].append([])
        else:
            path.append(Part(token))
    return outermost


def mangled_words(name: str) -> tuple[list[str], str | None]:
    """The qualified name in a symbol that no demangler read, and the first class named after it."""
    name = name[:_MAX_LENGTH]
    words, position = _counted_words(name, len(name) - len(name.lstrip("_ZNL")), nested=name.startswith("_ZN"))
    match = re.compile(r"(NS\d?_|IN?|E)(?=[1-9]\d{0,3}[A-Za-z_])").search(name, position)
    return words, _counted_words(name, match.end(), nested="N" in match[1])[0][-1] if match else None


def _counted_words(name: str, position: int, *, nested: bool) -> tuple[list[str], int]:
    words: list[str] = []
    length = re.compile(r"[1-9]\d{0,3}(?=[A-Za-z_])")
    while (nested or not words) and (match := length.match(name, position)):
        position = match.end() + int(match[0])
        words.append(name[match.end() : position])
    return words, position
