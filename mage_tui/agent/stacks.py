"""Reads a Python stack: whose line it is at, and what the program is doing there."""

from __future__ import annotations

import os
import re
import sys
from typing import NamedTuple

HIDDEN, LIBRARY, USER = range(3)
"""Whose a file is. Nobody looks for their line in torch, in Python's own library or in generated code."""

_OWN = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
_TYPED_IN = ("<stdin>", "<ipython", "<python-input")
_FRAMEWORK = re.compile(r"(^|-packages/)(torch|triton|jax|jaxlib|cupy)/|/torchinductor_[^/]*/|/\w\w/c\w{51}\.py$")
_SIGNS = [
    (re.compile(pattern), activity, phase)
    for pattern, activity, phase in (
        (r"(^|/)torch/utils/data/|/(torchdata|webdataset)/|-packages/datasets/", "data", "input"),
        (
            r"(^|/)torch/_dynamo/convert_frame.py _compile$|(^|/)torch/_inductor/compile_fx.py _?compile_fx"
            r"|(^|/)triton/(compiler/compiler.py compile$|runtime/autotuner.py _bench)|(^|/)jax/_src/compiler"
            r"|(^|/)jax/_src/interpreters/(mlir|partial_eval)|(^|/)cupy/cuda/compiler",
            "compile",
            None,
        ),
        (
            r"(^|/)torch/serialization.py _?save|(^|/)torch/distributed/checkpoint/|/safetensors/.* save|/orbax/"
            r"| _?save_(checkpoint|pretrained)$",
            "save",
            "other",
        ),
        (r" (synchronize|block_until_ready)$|(^|/)jax/_src/array.py _value$", "sync", None),
        (r"(^|/)torch/autograd/graph.py _engine_run_backward|(^|/)torch/_tensor.py backward", None, "backward"),
        (r"(^|/)torch/utils/checkpoint.py (recompute_fn|backward)$", None, "forward"),
        # An optimizer may be handed the forward pass to call.
        (
            r"(^|/)torch/nn/(modules/module.py _wrapped_call_impl|functional.py)| (closure|training_step)$",
            None,
            "forward",
        ),
        (r"(^|/)torch/(optim/|nn/utils/clip_grad|amp/grad_scaler.py (step|update|unscale_))", None, "optimizer"),
    )
]


class Role(NamedTuple):
    """What a function's frame says of a stack."""

    owner: int
    activity: str | None
    phase: str | None


def owner_of(file: str) -> int:
    if file.startswith("<"):
        # Libraries compile strings too.
        return USER if file.startswith(_TYPED_IN) or (file == "<string>" and sys.argv[:1] == ["-c"]) else HIDDEN
    is_installed = "-packages/" in file
    if _FRAMEWORK.search(file) or file.startswith(_OWN[1]) or (file.startswith(_OWN[0]) and not is_installed):
        return HIDDEN
    return LIBRARY if is_installed else USER


def role_of(file: str, function: str) -> Role:
    name = f"{file} {function}"
    activity, phase = next((sign[1:] for sign in _SIGNS if sign[0].search(name)), (None, None))
    return Role(owner_of(file), activity, phase)


class Reading(NamedTuple):
    """As the fields of a HostPlace."""

    activity: str
    phase: str
    file: str | None
    line: int | None
    user_file: str | None
    user_line: int | None


def read_stack(frames: list[tuple[Role, str, int]]) -> Reading:
    """Takes each frame's role, file and line, innermost first. The innermost sign of each kind counts."""
    nowhere = (None, None)
    return Reading(
        next((role.activity for role, _, _ in frames if role.activity), "python"),
        next((role.phase for role, _, _ in frames if role.phase), "other"),
        *next((frame[1:] for frame in frames if frame[0].owner != HIDDEN), nowhere),
        *next((frame[1:] for frame in frames if frame[0].owner == USER), nowhere),
    )
