"""C++ symbols as people read them, by the same routine that torch.profiler uses."""

import ctypes
import functools
import sys
from typing import Any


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
