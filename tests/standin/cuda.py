"""Drives the stand-in libraries, with records saved from a real GPU as the patterns for new ones."""

import ctypes
import json
import os
import struct
import sys
import threading
import time
from pathlib import Path

SAVED = json.loads((Path(__file__).parent / "cupti_buffers.json").read_text())
KERNEL, KERNEL_BYTES = 10, 216

libraries = Path(os.environ["STANDIN_LIBRARIES"])
driver = ctypes.CDLL(str(libraries / "libcuda.so.1"))
cupti = ctypes.CDLL(str(libraries / "libcupti.so.13"))


# A CUDA build of torch brings the real libcupti too.
if "torch" in sys.modules and sys.modules["torch"].version.cuda:
    os.environ["MAGE_TUI_CUPTI"] = os.environ["MAGE_TUI_CUPTI_CANDIDATES"] = str(libraries / "libcupti.so.13")

_names = {}
_queue = threading.Lock()
busy_until_ns = 0


def init():
    driver.cuInit(0)


def surveyor():
    started = getattr(sys.modules.get("_mage_tui_agent.install"), "current", None)
    return started and started.agent.surveyor


def next_correlation():
    return cupti.standin_next_correlation() & 0xFFFFFFFF


def saved_records():
    for buffer in SAVED["buffers"]:
        data = bytes.fromhex(buffer["data"])
        for record in buffer["records"]:
            yield (
                bytearray(data[record["offset"] : record["offset"] + KERNEL_BYTES].ljust(KERNEL_BYTES)),
                record["name"],
            )


_pattern = next(record for record, name in saved_records() if name)


def _emit(record, name):
    driver.cuDevicePrimaryCtxRetain(None, 0)
    cupti.standin_emit(bytes(record), name and _names.setdefault(name, name.encode()))


def play_back():
    """The saved records as they were, but moved to now."""
    records = list(saved_records())
    shift = time.time_ns() - max(struct.unpack_from("<q", record, 24)[0] for record, _ in records)
    for record, name in records:
        struct.pack_into("<qq", record, 16, *(moment + shift for moment in struct.unpack_from("<qq", record, 16)))
        _emit(record, name)


def launch(name, duration_ns, grid=(1, 1, 1), threads=128, *, device=0, stream=7, graph=0, node=0, correlation=None):
    global busy_until_ns
    with _queue:
        start = max(time.time_ns(), busy_until_ns)
        busy_until_ns = start + duration_ns
    report(name, start, start + duration_ns, grid, threads, device, stream, graph, node, correlation)


def report(name, start, end, grid=(1, 1, 1), threads=128, device=0, stream=7, graph=0, node=0, correlation=None):
    """A kernel's record with any times, possible or not."""
    record = bytearray(_pattern)
    struct.pack_into("<qq", record, 16, start, end)
    struct.pack_into("<9I", record, 40, device, 1, stream, *grid, threads, 1, 1)
    struct.pack_into("<I", record, 92, next_correlation() if correlation is None else correlation)
    struct.pack_into("<Q", record, 144, graph << 32 | node)
    struct.pack_into("<I", record, 156, graph)
    _emit(record, name)


def synchronize(device=None):
    time.sleep(max(0, busy_until_ns - time.time_ns()) / 1e9)
