"""Calls a compiled model with one graph break 12 times. Prints what Dynamo made of it, and its result.

Arguments: torch.compile's mode, and --profiler to add what torch.profiler sees of the last 5 calls.
"""

import collections
import contextlib
import json
import sys
import time

import torch
from torch._dynamo.utils import counters
from torch._inductor import config

mode, profiles = sys.argv[1], "--profiler" in sys.argv
device, options = ("cuda", {"mode": mode}) if torch.cuda.is_available() else ("cpu", {"backend": "aot_eager"})
# Each further candidate or kernel is a second of compiling.
config.test_configs.max_mm_configs = 2
trains = mode != "max-autotune"


@torch.compile(dynamic=False, **options)
def model(x, weights):
    hidden = (x @ weights).sin()
    torch._dynamo.graph_break()
    return hidden.cos().sum(-1)


x = torch.full((192, 64), 0.125, dtype=torch.half).to(device)
weights = torch.full((64, 128), 0.125, dtype=torch.half).to(device).requires_grad_(trains)
slopes = torch.ones(192, dtype=torch.half).to(device)


def step():
    torch.compiler.cudagraph_mark_step_begin()
    result = model(x, weights)
    if trains:
        torch.autograd.grad(result, weights, slopes)
    return result.detach().cpu()[0].item()


for _ in range(7):
    step()
activities = torch.profiler.supported_activities()
with torch.profiler.profile(activities=activities) if profiles else contextlib.nullcontext() as profile:
    # torch.profiler drops what seems, by the GPU's clock, to lie outside its own span.
    time.sleep(0.1)
    with torch.profiler.record_function("steady"):
        results = [step() for _ in range(5)]
    time.sleep(0.1)

events = [event for event in profile.events() if not event.is_user_annotation] if profiles else []
told = {
    "dynamo": {name: dict(counters[name]) for name in ("frames", "stats")},
    "breaks": sum(counters["graph_break"].values()),
    "inductor": dict(counters["inductor"]),
    "results": results,
    "profiled": collections.Counter(event.name for event in events if event.device_type.name == "CUDA"),
}
print(json.dumps(told))
