"""Code for the tensors and the values that a session recorded. None where the record does not tell."""

import ast
import math

_FLOATS = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_SMALL_FLOATS = {
    **dict.fromkeys(("fp8e4nv", "fp8_e4m3fn"), "float8_e4m3fn"),
    **dict.fromkeys(("fp8e5", "fp8_e5m2"), "float8_e5m2"),
    **dict.fromkeys(("fp8e4b8", "fp8_e4m3fnuz"), "float8_e4m3fnuz"),
    **dict.fromkeys(("fp8e5b16", "fp8_e5m2fnuz"), "float8_e5m2fnuz"),
}
_RANGES = {"i1": (0, 2), "u1": (0, 2), "i8": (-128, 128), "u8": (0, 256)}
_INTEGERS = {
    f"{short}{bits}": f"{long}{bits}" for short, long in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)
}
_DTYPES = _FLOATS | _SMALL_FLOATS | _INTEGERS | {"i1": "bool", "u1": "bool"}
# As Triton prints its own dtypes.
_TRITON_DTYPES = _FLOATS | {name: name for name in (*_INTEGERS.values(), "int1")}
_TRITON_DTYPES |= {f"fp8{kind}": f"float8{kind}" for kind in ("e4nv", "e5", "e4b8", "e5b16", "e4b15")}


def torch_dtype(dtype: str) -> str | None:
    return f"torch.{_DTYPES[dtype]}" if dtype in _DTYPES else None


def random_tensor(dtype: str, shape: tuple[int, ...]) -> str | None:
    """Wider integers are mostly indices or lengths, and random ones would lead the kernel out of bounds."""
    sides = sides_of(shape)
    if dtype in _FLOATS:
        return f"torch.randn({sides}, dtype={torch_dtype(dtype)}, device=DEVICE)"
    if dtype in _SMALL_FLOATS:
        return f"torch.randn({sides}, device=DEVICE).to({torch_dtype(dtype)})"
    if dtype in _RANGES:
        low, high = _RANGES[dtype]
        return f"torch.randint({low}, {high}, {sides}, dtype={torch_dtype(dtype)}, device=DEVICE)"
    return None


def sides_of(shape: tuple[int, ...]) -> str:
    return repr(tuple(map(int, shape)))


def value_code(text: str, *, may_be_string: bool) -> str | None:
    """A session keeps values as they print, so a string looks like the name of a function."""
    if text in ("inf", "-inf", "nan"):
        return f"float({text!r})"
    if may_be_string and text not in ("None", "True", "False") and not text.lstrip("-").isdigit():
        return repr(text)
    if text in _TRITON_DTYPES:
        return f"tl.{_TRITON_DTYPES[text]}"
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return None if isinstance(value, float) and not math.isfinite(value) else repr(value)
