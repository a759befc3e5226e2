"""Kernels whose scalars do different jobs. Prints, by kernel, its TTIR's parameters and the operands of each call."""

import json
import sys

import triton
import triton.language as tl
from rig import ones

kernels, told = {}, {}
link = sys.modules["_mage_tui_agent.install"].current.agent.recording().link
post = link.post_event


def overhear(kind, message):
    if kind == "kernel":
        (header,) = [line for line in message["ttir"].splitlines() if "tt.func public" in line]
        facts = {"parameters": header.count("%"), "code_files": message["code_files"], "calls": []}
        kernels[message["id"]] = told.setdefault(message["name"], facts)
    elif kind == "call":
        kernels[message["kernel"]]["calls"].append(message["operands"])
    post(kind, message)


link.post_event = overhear


@triton.jit
def mixed(x_ptr, rest, absent, one, limit, flag, BLOCK: tl.constexpr):
    tl.store(x_ptr + rest[1], tl.minimum(tl.load(rest[0] + one + rest[2]), limit), flag)


@triton.jit(do_not_specialize=["seed", "step", "start", "length"])
def jobs(x_ptr, seed, step, scale, start, length):
    offsets = tl.arange(0, 16)
    place, counter, total = x_ptr + start, step, tl.zeros([16], tl.float32)
    for _ in range(length):
        total += tl.load(place + offsets, tl.rand(seed, offsets) > 0.5) * counter
        place, counter = place + 16, counter + 1
    tl.store(x_ptr + offsets, total * scale)


@triton.jit(do_not_specialize=["seed", "row"])
def tiled(tiles, seed, row):
    tiles.store([row, 0], tl.full([8, 16], seed, tl.float32))


x = ones(64, 32)
if "--descriptors" in sys.argv:
    from triton.tools.tensor_descriptor import TensorDescriptor

    for stride in (32, 16):
        for row in range(24):
            tiled[(1,)](TensorDescriptor(x, [40, 16], [stride, 1], [8, 16]), row, row)
mixed[(1,)](x[2:].t(), (x[1], 1, 7), None, 1, float("inf"), True, BLOCK=4)
for turn in range(100):
    jobs[(1,)](x, 1000 + turn, turn, 1 / (turn + 1), turn, turn)
print(json.dumps(told))
