"""What each backend can do. The command and the workers ask these traits, and never compare a backend's name.

A new backend is an entry in BACKENDS, and a file of the same name in this folder.
"""

from __future__ import annotations

from typing import NamedTuple


class BackendTraits(NamedTuple):
    needs: str
    """What to install, for `doctor`."""
    suffixes: tuple[str, ...] = ()
    library: str | None = None
    """A Python file that imports this, and neither torch nor Triton, gets this backend."""
    preloads: frozenset[str] = frozenset()
    """What the fork server imports for it."""
    symbols: tuple[str, ...] = ("ModelNew",)
    """The names to look for in a Python file, best first."""
    builds_model: bool = False
    """It builds the model and allocates its outputs. Others are given the weights, and buffers for the outputs."""
    uses_torch_device: bool = False
    """Its inputs are torch tensors on the task's device, so they can be generated on the GPU."""
    may_refuse_guards: bool = False
    """An exception in a guarded call may be caused by the guards, and is no failure."""
    is_external: bool = False
    """It is a separate program: its outputs are bare bytes, and `tune` passes its values in the environment."""


BACKENDS = {
    "python": BackendTraits(
        "`pip install numpy torch`.", (".py",), builds_model=True, uses_torch_device=True, may_refuse_guards=True
    ),
    "cuda": BackendTraits(
        "Use a CUDA build of torch, and `pip install cuda-bindings`.",
        (".cu",),
        preloads=frozenset({"torch"}),
        uses_torch_device=True,
    ),
    "numba": BackendTraits(
        "`pip install numba`.", library="numba", preloads=frozenset({"numba"}), symbols=("ModelNew", "forward")
    ),
    "webgpu": BackendTraits("It needs `pip install wgpu` and a Vulkan driver.", (".wgsl",)),
    "executable": BackendTraits("`pip install numpy`.", (".rs", ".cpp", ".cc", ".c"), is_external=True),
}
REFERENCE_BACKEND = "python"
COMMAND_BACKEND = "executable"
"""For a candidate that has a `run` command, or that no other backend takes and can be built or executed."""
