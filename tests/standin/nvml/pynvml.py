"""Takes pynvml's place for one H100, with the UUID of the stand-in driver's first GPU. Any other call fails.

STANDIN_NVML_FAILS names the calls that fail too. nvmlInit returns only once the file STANDIN_NVML_GATE exists.
STANDIN_NVML_GPUS names a JSON file that is read at every call. It lists GPUs in that one's place, each as a list of
its processes' [pid, bytes], or as null to refuse them. While the file is missing, those calls hang.
"""

import json
import os
import time
from types import SimpleNamespace

NVML_TEMPERATURE_GPU, NVML_CLOCK_SM, NVML_CLOCK_MEM = range(3)
ANSWERS = {
    "nvmlDeviceGetCount": 1,
    "nvmlDeviceGetHandleByIndex": "card",
    "nvmlDeviceGetUUID": "GPU-a0a0a0a0-a0a0-a0a0-a0a0-a0a0a0a0a0a0",
    "nvmlDeviceGetName": "NVIDIA H100 80GB HBM3",
    "nvmlDeviceGetCudaComputeCapability": (9, 0),
    "nvmlDeviceGetNumGpuCores": 16896,
    "nvmlDeviceGetMemoryInfo": SimpleNamespace(total=80 << 30, used=1 << 30),
    "nvmlDeviceGetUtilizationRates": SimpleNamespace(gpu=97),
    "nvmlDeviceGetPowerUsage": 612_500,
    "nvmlDeviceGetTemperature": 61,
}
FAILING = os.environ.get("STANDIN_NVML_FAILS", "").split()


class NVMLError_LibraryNotFound(Exception):
    pass


def nvmlInit():
    if "nvmlInit" in FAILING:
        raise NVMLError_LibraryNotFound
    while not os.path.exists(os.environ["STANDIN_NVML_GATE"]):
        time.sleep(0.02)


def listed_gpus():
    while True:
        try:
            with open(os.environ["STANDIN_NVML_GPUS"]) as file:
                return json.load(file)
        except (OSError, ValueError):
            time.sleep(0.02)


if "STANDIN_NVML_GPUS" in os.environ:

    def nvmlDeviceGetCount():
        return len(listed_gpus())

    def nvmlDeviceGetHandleByIndex(index):
        return index

    def nvmlDeviceGetUUID(card):
        return f"{ANSWERS['nvmlDeviceGetUUID'][:-2]}{0xA0 + card:x}"

    def nvmlDeviceGetMemoryInfo(card, *_):
        return SimpleNamespace(total=80 << 30, used=sum(used or 0 for _, used in listed_gpus()[card] or ()))

    def nvmlDeviceGetComputeRunningProcesses(card):
        return [SimpleNamespace(pid=pid, usedGpuMemory=used) for pid, used in listed_gpus()[card]]


def __getattr__(name):
    if name not in ANSWERS or name in FAILING:
        raise AttributeError(name)
    return lambda *_: ANSWERS[name]
