"""The decorators that make a Python function a kernel, by the full names that their libraries give them."""

import re
from dataclasses import dataclass

from mage_tui.scanned import Language

LIBRARIES = frozenset({"cutlass", "tilelang", "helion", "numba"})
"""And `cuda.tile`, whose first part is also a common name for a project's own folder."""
LIBRARY_SIGN = re.compile(r"cutlass|tilelang|helion|numba|cuda\.tile|from\s+cuda\s+import")


@dataclass(frozen=True)
class Compiler:
    language: Language
    decorator: str
    """A pattern for its full name."""
    is_called: bool = False
    """A plain call launches the kernel."""
    has_helpers: bool = False
    """Device functions have the same decorator."""


TRITON = Compiler("triton", r"(?:.*\.)?(?:triton|gluon)\.(?:\w+\.)*_?jit", has_helpers=True)
CUTE = Compiler("cute", r"cutlass\.(?:\w+\.)*kernel")
CUTILE = Compiler("cutile", r"cuda\.tile\.kernel")
TILELANG = Compiler("tilelang", r"tilelang\.(?:\w+\.)*prim_func", is_called=True)
TILELANG_JIT = Compiler("tilelang", r"tilelang\.(?:jit\.)?(?:lazy_)?jit", is_called=True)
"""On a kernel, or on a function that builds one."""
HELION = Compiler("helion", r"helion\.(?:\w+\.)*(?:kernel|jit|aot_kernel)", is_called=True)
NUMBA = Compiler("numba", r"numba\.cuda\.(?:decorators\.)?jit", has_helpers=True)
NUMBA_UFUNC = Compiler("numba", r"numba\.(?:cuda\.)?(?:gu)?vectorize", is_called=True)
"""For the CPU, unless its `target` is `cuda`."""

_ALL = (TRITON, CUTE, CUTILE, TILELANG, TILELANG_JIT, HELION, NUMBA, NUMBA_UFUNC)
_ANY = re.compile("|".join(f"({each.decorator})" for each in _ALL))


def compiler_named(name: str) -> Compiler | None:
    match = _ANY.fullmatch(name)
    return _ALL[match.lastindex - 1] if match and match.lastindex else None
