"""The wave equation in CuPy, as array arithmetic: each operator is a pass over memory. It needs a GPU."""

import cupy
from harness import FIXED, Meter, take_gpu

FIX = r"\bfus(e|ed|ion|able|ing)\b|ElementwiseKernel"
SIDE = 8192

take_gpu()
advance = cupy.ElementwiseKernel(
    "float32 here, float32 north, float32 south, float32 west, float32 east, float32 before",
    "float32 after",
    "after = 2 * here - before + 0.2f * (north + south + west + east - 4 * here)",
    "advance",
)
now, past = (cupy.zeros((SIDE, SIDE), cupy.float32) for _ in range(2))
now[SIDE // 2 : SIDE // 2 + 8].fill(1)
meter = Meter()
for _ in range(100):
    here, before = now[1:-1, 1:-1], past[1:-1, 1:-1]
    north, south, west, east = now[:-2, 1:-1], now[2:, 1:-1], now[1:-1, :-2], now[1:-1, 2:]
    if FIXED:
        advance(here, north, south, west, east, before, before)
    else:
        before[...] = 2 * here - before + 0.2 * (north + south + west + east - 4 * here)  # at fault
    now, past = past, now
    cupy.cuda.Device().synchronize()
    meter.step()
meter.report()
