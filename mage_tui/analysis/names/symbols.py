"""Turns a kernel's C++ symbol into the name that people read, and finds the symbol again from that name."""

import ctypes
import functools
import re
import sys
from typing import Any

MOST_WORDS = 3
_WORD = re.compile(r"[A-Za-z_]\w*")
_NOT_IN_SYMBOLS = re.compile(
    r"void|bool|char\w*|short|int|long|signed|unsigned|float|double|const|volatile|true|false|lambda|instance|operator"
    r"|anonymous|namespace|unnamed|type|auto|decltype|sizeof|nullptr|noexcept|restrict|wchar_t|__int128|_Float\d+|T\d+"
    r"|std|allocator|basic_\w+|string|parm|abi|__vector"
)
"""The language's own words, and the names that are abbreviated."""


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
