"""Runs the calibration worker with no torch, on a GPU whose launches only move a clock on."""

import json
import os
import runpy
import signal
import sys
import types
from unittest import mock

RATES = {
    "DRAM": {"read": None, "sum": 2.9e12, "write": 3.1e12, "copy": 3e12, "memcpy": 2.8e12},
    "L2": 6e12,
    "fp32": 64e12,
    "fp64": "crash",
    "fp64 tensor": 60e12,
    "tf32 tensor": 400e12,
    "fp16 tensor": 750e12,
    "bf16 tensor": 800e12,
    "fp8 tensor": 1500e12,
    "int8 tensor": None,
}
now_s = 0.0


class Event:
    def __init__(self, enable_timing):
        self.synchronize = lambda: None

    def record(self):
        self.moment_s = now_s

    def elapsed_time(self, end):
        return (end.moment_s - self.moment_s) * 1000


def launch():
    global now_s
    now_s += 0.001


def way(rate):
    def prepare(gpu):
        if rate == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if rate is None:
            raise RuntimeError("no int8 here\nand more")
        return types.SimpleNamespace(work=rate * 0.001, run=launch)

    return prepare


def measurements(gpu):
    return {
        roof: {name: way(RATES[roof][name] if roof == "DRAM" else RATES[roof]) for name in ways}
        for roof, ways in real_measurements(gpu).items()
    }


torch = sys.modules["torch"] = mock.Mock()
torch.version.hip, torch.cuda.Event = None, Event
torch.cuda.device_count.return_value = 1
torch.cuda.mem_get_info.return_value = (79 << 30, 80 << 30)
torch.cuda.get_device_properties.return_value = types.SimpleNamespace(
    name="NVIDIA H100 80GB HBM3", uuid="a0", major=9, minor=0, multi_processor_count=132, L2_cache_size=50 << 20
)
worker = runpy.run_path(sys.argv[1])["main"].__globals__
real_measurements, worker["measurements"] = worker["measurements"], measurements
print("a library's greeting, with no end of line", end="")
worker["main"](json.loads(sys.argv[2]))
