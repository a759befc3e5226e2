"""The versions of what the program has imported. Nothing is imported to find them, and none of its code is run."""

from __future__ import annotations

import _socket
import os
import sys

from . import wire
from .signals import pass_on

LIBRARIES = (
    *("torch", "triton", "jax", "jaxlib", "tensorflow", "cupy", "numba", "warp", "tilelang", "helion", "cutlass"),
    *("flash_attn", "flashinfer", "xformers", "liger_kernel", "transformer_engine", "torchao", "bitsandbytes"),
    *("transformers", "diffusers", "deepspeed", "vllm", "sglang", "tensorrt"),
)

_reported: tuple[str, bytes] | None = None


def _text_of(module: str, name: str) -> str | None:
    """Reads a module's string attribute past its attribute hooks, which would make a lazy module load."""
    try:
        members = object.__getattribute__(sys.modules[module], "__dict__")
    except (KeyError, AttributeError):
        pass_on()
        return None
    # Hugging Face's modules keep theirs in `_objects`.
    lazy = members.get("_objects")
    value = members.get(name) or (lazy.get(name) if type(lazy) is dict else None)
    return " ".join(str.split(value))[:80] if value is not None and issubclass(type(value), str) else None


def payload() -> bytes:
    found = {name: _text_of(name, "__version__") for name in LIBRARIES}
    found["python"] = ".".join(map(str, sys.version_info[:3]))
    found["cuda"], found["hip"] = _text_of("torch.version", "cuda"), _text_of("torch.version", "hip")
    return "".join(f"{name}={version}\n" for name, version in found.items() if version).encode(errors="replace")


def report(socket_path: str | None) -> None:
    """Sends the versions if they changed, on a new connection: a process that launches nothing has none."""
    global _reported
    try:
        if socket_path is None or (news := (socket_path, payload())) == _reported:
            return
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        try:
            connection.setblocking(False)
            connection.connect(os.fsencode(socket_path))
            connection.send(wire.frame(wire.VERSIONS, news[1]), _socket.MSG_NOSIGNAL)
        finally:
            connection.close()
        _reported = news
    except Exception:
        # They are not worth any trouble to the program.
        pass_on()
