"""Takes pynvml's place for one H100, with the UUID of the stand-in driver's first GPU. Any other call fails.

STANDIN_NVML_FAILS names the calls that fail too. nvmlInit returns only once the file STANDIN_NVML_GATE exists.
"""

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


def __getattr__(name):
    if name not in ANSWERS or name in FAILING:
        raise AttributeError(name)
    return lambda *_: ANSWERS[name]
