"""Calls ops by hand, as the observer does, so that the kernels behind each are known. For the stand-ins only."""

import ctypes
import itertools
import random
import struct
import sys
import time

import torch
import triton
from rig import ones, run_double
from standin import cuda, triton_driver

agent = sys.modules["_mage_tui_agent.install"].current.agent
wire = sys.modules["_mage_tui_agent.wire"]
agent.send_event("op schema", id=1, name="aten.mm.default", arguments=[("self", "Tensor"), ("mat2", "Tensor")])


def product(side, *kernels, pause_s=0):
    """Returns a function that calls one op, which launches `kernels`: (name, duration in ns)."""
    op_id, calls = next(agent.recording().ids), []
    matrices = [[wire.WORD_TENSOR, 15, 1, 1, number, 2, side, side, side, 1] for number in (0, 1, 0)]
    words = struct.pack("<30q", *itertools.chain(*matrices))

    def run(*first, device=0):
        agent.begin_op(op_id)
        for name, duration_ns in (*first, *kernels):
            if device:
                cuda.launch(name, 2 * duration_ns, (side, 1, 1), device=device)
            else:
                triton_driver.run(name, duration_ns, (side, 1, 1), 128)
            time.sleep(pause_s)
        agent.end_op()
        if not calls:
            agent.send_event("op place", id=op_id, file="model.py", line=side)
            agent.recording().link.post(wire.OP, wire.OP_FIELDS.pack(op_id, 1, op_id, 0, 160) + words)
        calls.append(1)

    return run


single, split = product(64, ("single", 1000)), product(128, ("main", 3000), ("reduce", 1000))
many, slow = product(256, *[("piece", 100)] * 700), product(512, ("slow", 1000), ("slow", 1000), pause_s=0.4)
single(("set_up", 90_000))
for _ in range(300):
    single()
    cuda.launch("stray", 500)
    split()
for _ in range(3):
    many()
slow()
both_cards = product(96, ("both_cards", 1000))
for device in (0, 1, 0, 1):
    both_cards(device=device)
for side in range(1000, 1000 + int(sys.argv[1]) + 2):
    product(side, ("crowded", 900), (f"helper{side % 2}", 100))()

# Records of odd sizes come between, so that a buffer's end falls at every point of an op and of a cache flush.
flush, short, x = product(8, (triton_driver.FILL, 1000)), product(4, ("short", 100)), ones(256)
triton_driver.Cache.zero_ = lambda _: flush()
driver, cache = triton.runtime.driver.active, triton.runtime.driver.active.get_empty_cache_for_benchmark()
chance = random.Random(0)
for _ in range(6000):
    driver.clear_cache(cache)
    run_double(x)
    short()
    run_double(x)
    for _ in range(chance.randrange(3)):
        cuda.driver.cuDriverGetVersion(ctypes.byref(ctypes.c_int()))

replayed = product(32, ("node_main", 3000), ("node_reduce", 1000))
graphs = [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()]
for graph, op in zip(graphs, (replayed, product(16, ("changed", 1000))), strict=True):
    graph.capture_begin()
    op()
    triton_driver.run("stray_node", 500, (1, 1, 1), 128)
    op()
    graph.capture_end()
graphs[1].launches[0] = ("changed", 1000, (99, 1, 1), 128)
for _ in range(10):
    for graph in graphs:
        graph.replay()
