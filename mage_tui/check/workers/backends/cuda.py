"""CUDA C++ kernels, compiled by NVRTC and launched on torch's stream and memory."""

from __future__ import annotations

import ctypes
import glob
import numbers
import os
import re
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from cuda.bindings import driver, nvrtc

from ..arrays import Spec
from ..arrays.buffers import INPUT_PATTERN, OUTPUT_PATTERN, dense
from ..faults import Fault, compiler_fault
from ..loading.read_log import note_includes
from .base import Program, Trial
from .launch_syntax import Launch, Operand, dim3, evaluated, kernel_names, launches_of, scratch_specs
from .on_torch import TorchBackend

if TYPE_CHECKING:
    from ..arrays.tensor_buffers import TensorBuffer

EXAMPLE = "kernel<<<cdiv(x.size, 256), 256>>>(x, out, x.size)"
C_TYPES = {"float32": "float", "float64": "double", "float16": "__half", "bfloat16": "__nv_bfloat16", "bool": "bool"}
C_TYPES |= {"int8": "signed char", "uint8": "unsigned char", "int16": "short", "int32": "int", "int64": "long long"}
POINTER, INTEGER, FLOAT = 100, 200, 300
SCALARS: dict[int, Any] = {INTEGER + 1: ctypes.c_int8, INTEGER + 2: ctypes.c_int16, INTEGER + 4: ctypes.c_int32}
SCALARS |= {INTEGER + 8: ctypes.c_int64, FLOAT + 4: ctypes.c_float, FLOAT + 8: ctypes.c_double}

# The compiler itself says what each parameter is, in the mangled name of a template.
_REFLECTION = f"""
template <class T> struct mage_code {{ static constexpr int value = 1; }};
template <class T> struct mage_code<T*> {{ static constexpr int value = {POINTER}; }};
#define MAGE_CODE(T, base) template <> struct mage_code<T> {{ static constexpr int value = base + sizeof(T); }};
#define MAGE_BOTH(T) MAGE_CODE(signed T, {INTEGER}) MAGE_CODE(unsigned T, {INTEGER})
MAGE_BOTH(char) MAGE_BOTH(short) MAGE_BOTH(int) MAGE_BOTH(long) MAGE_BOTH(long long)
MAGE_CODE(char, {INTEGER}) MAGE_CODE(bool, {INTEGER}) MAGE_CODE(float, {FLOAT}) MAGE_CODE(double, {FLOAT})
template <int... mage_n> struct mage_list {{}};
template <class... mage_T> __device__ mage_list<mage_code<mage_T>::value...> mage_codes(void (*)(mage_T...));
template <class mage_T> __global__ void mage_signature() {{}}
"""


class Kernel(NamedTuple):
    symbol: bytes
    parameters: list[int]


def checked(answer: tuple[Any, ...]) -> Any:
    if int(answer[0]):
        raise Fault("error", f"CUDA returned {getattr(answer[0], 'name', answer[0])}.")
    return answer[1] if len(answer) == 2 else answer[1:]


def include_folders() -> list[str]:
    """NVIDIA's wheels first, whose headers match the NVRTC that came with them."""
    roots = [each for path in sys.path for each in sorted(glob.glob(os.path.join(glob.escape(path), "nvidia", "*")))]
    roots += [os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"]
    folders = (os.path.join(root, *tail) for root in roots for tail in (["include"], ["include", "cccl"]))
    return [each for each in folders if os.path.isdir(each)]


def compile_kernels(text: str, path: str, names: list[str], flags: list[str]) -> tuple[bytes, dict[str, Kernel]]:
    program = checked(
        nvrtc.nvrtcCreateProgram(f"{text}\n{_REFLECTION}".encode(), os.path.basename(path).encode(), 0, [], [])
    )
    asked = {name: (f"&{name}".encode(), f"mage_signature<decltype(mage_codes(&{name}))>".encode()) for name in names}
    for expression in (each for pair in asked.values() for each in pair):
        checked(nvrtc.nvrtcAddNameExpression(program, expression))
    note_includes(path, text, flags, os.getcwd())
    folders = [os.path.dirname(path) or ".", *include_folders()]
    options = [each.encode() for each in (*flags, *(f"--include-path={folder}" for folder in folders))]
    if int(nvrtc.nvrtcCompileProgram(program, len(options), options)[0]):
        log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
        checked(nvrtc.nvrtcGetProgramLog(program, log))
        raise compiler_fault("compile", "NVRTC failed", log.rstrip(b"\0").decode(errors="replace"))
    cubin = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
    checked(nvrtc.nvrtcGetCUBIN(program, cubin))
    kernels = {}
    for name, pair in asked.items():
        symbol, signature = (bytes(checked(nvrtc.nvrtcGetLoweredName(program, each))) for each in pair)
        kernels[name] = Kernel(symbol, [int(code) for code in re.findall(rb"Li(\d+)E", signature)])
    nvrtc.nvrtcDestroyProgram(program)
    return bytes(cubin), kernels


def packed(launch: Launch, codes: list[int]) -> list[Any]:
    """Each argument as the C type that the kernel declares."""
    if len(codes) != len(launch.arguments):
        raise Fault(
            "compile", f"{launch.kernel} takes {len(codes)} arguments, and its launch gives {len(launch.arguments)}."
        )
    values: list[Any] = []
    for number, (code, value) in enumerate(zip(codes, launch.arguments), 1):
        if code == POINTER and (value is None or isinstance(value, Operand)):
            values.append(ctypes.c_void_p(value.buffer.value.data_ptr() if value else None))
        elif code in SCALARS and code > FLOAT and isinstance(value, numbers.Real):
            values.append(SCALARS[code](value))
        elif code in SCALARS and isinstance(value, numbers.Integral) and abs(value) < 256 ** (code - INTEGER):
            values.append(SCALARS[code](int(value)))
        else:
            wanted = "a pointer" if code == POINTER else "a number of its type" if code in SCALARS else "a struct"
            given = "an array" if isinstance(value, Operand) else repr(value)
            raise Fault(
                "compile", f"Parameter {number} of {launch.kernel} takes {wanted}, and its launch gives {given}."
            )
    return values


def _gpu() -> Any:
    try:
        import torch
    except ImportError as error:
        raise Fault("unavailable", "The cuda backend needs a CUDA build of torch, for its memory and clock.") from error
    if torch.version.hip or not torch.cuda.is_available():
        raise Fault("unavailable", f"It needs an NVIDIA GPU, and torch {torch.__version__} sees none.")
    return torch


def _nvrtc_version() -> str:
    try:
        return ".".join(map(str, checked(nvrtc.nvrtcVersion())))
    except Exception as error:
        raise Fault("unavailable", "NVRTC does not load. `pip install nvidia-cuda-nvrtc` brings it.") from error


class CudaBackend(TorchBackend):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._names = kernel_names(program, EXAMPLE)
        _nvrtc_version()
        self._torch = _gpu()
        self.use_device("cuda")
        self._compiled: dict[tuple[str, ...], dict[str, tuple[Any, list[int]]]] = {}

    @staticmethod
    def probe() -> str:
        version = _nvrtc_version()
        compile_kernels("__global__ void trial() {}", "trial.cu", ["trial"], [_architecture(_gpu())])
        return f"NVRTC {version}"

    def allocate(self, inputs: list[Spec], outputs: list[Spec]) -> None:
        from ..arrays.tensor_buffers import TensorBuffer

        self._outputs = []
        self.inputs = [TensorBuffer(dense(spec), INPUT_PATTERN, "cuda") for spec in inputs]
        self._outputs = [TensorBuffer(dense(spec), OUTPUT_PATTERN, "cuda") for spec in outputs]
        self._scratch: dict[str, Any] = {}
        self._plans: dict[int, Any] = {}
        types = [
            f"-D{each['name']}_t={C_TYPES[each['dtype']]}" for each in inputs + outputs if each["dtype"] in C_TYPES
        ]
        # A macro that the source does not use could only clash, as size_t would.
        used = [each for each in types if re.search(rf"\b{re.escape(each[2:].partition('=')[0])}\b", self._words())]
        self._functions = self._functions_for((*(each for each in used if not each.startswith("-Dsize_t=")),))

    def stage(self, trial: Trial) -> None:
        super().stage(trial)
        # Kept for both sets of inputs, since a timed call is staged while the GPU waits.
        key, arguments = id(self.inputs), repr(trial.skeleton)
        if self._plans.get(key, ("",))[0] != arguments:
            self._plans[key] = arguments, *self._plan()
        _, self._zeroed, self._launches = self._plans[key]
        for each in self.fenced():
            each.mark_unwritten()

    def run(self) -> Any:
        for tensor in self._zeroed:
            tensor.zero_()
        stream = driver.CUstream(self._torch.cuda.current_stream().cuda_stream)
        for function, sizes, _values, pointers in self._launches:
            checked(driver.cuLaunchKernel(function, *sizes, stream, ctypes.addressof(pointers), 0))
        return [each.value for each in self._outputs]

    def run_measured(self) -> tuple[Any, int | None]:
        return self.run(), sum(each.size for each in self.fenced())

    def release(self) -> None:
        super().release()
        self._outputs, self._scratch, self._plans, self._zeroed, self._launches = [], {}, {}, [], []

    def fenced(self) -> list[TensorBuffer]:
        return [*self._outputs, *self._scratch.values()]

    def _words(self) -> str:
        return " ".join([self.program.text, *self._names])

    def _functions_for(self, types: tuple[str, ...]) -> dict[str, tuple[Any, list[int]]]:
        if types not in self._compiled:
            flags = [*types, *self.program.options["flags"]]
            if not any(each.startswith(("-arch", "--gpu-architecture")) for each in flags):
                flags.append(_architecture(self._torch))
            cubin, kernels = compile_kernels(self.program.text, self.program.path, self._names, flags)
            # This makes torch's context current for the driver.
            self._torch.cuda.synchronize()
            module = checked(driver.cuModuleLoadData(cubin))
            self._compiled[types] = {
                name: (checked(driver.cuModuleGetFunction(module, each.symbol)), each.parameters)
                for name, each in kernels.items()
            }
        return self._compiled[types]

    def _plan(self) -> tuple[list[Any], list[Any]]:
        from ..arrays.tensor_buffers import TensorBuffer

        program = self.program
        named = self.named_arguments() | {each.spec["name"]: each for each in self._outputs}
        for name, spec in scratch_specs(program, named).items():
            if name not in self._scratch:
                self._scratch[name] = TensorBuffer(spec, OUTPUT_PATTERN, "cuda")
        named |= self._scratch
        zeroed = [evaluated(name, program, named).buffer.value for name in program.options["zeroed"]]
        return zeroed, [each for each in map(self._ready, launches_of(program, named)) if all(each[1][:3])]

    def _ready(self, launch: Launch) -> tuple[Any, tuple[int, ...], list[Any], Any]:
        if len(launch.shape) not in (2, 3):
            raise Fault("compile", f"{launch.kernel} needs <<<grid, block>>> or <<<grid, block, shared bytes>>>.")
        function, codes = self._functions[launch.kernel]
        shared_bytes = dim3(launch.shape[2])[0] if len(launch.shape) == 3 else 0
        # The default limit of 48 KiB is on static and dynamic shared memory together.
        if shared_bytes:
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(driver.cuFuncSetAttribute(function, limit, shared_bytes))
        values = packed(launch, codes)
        pointers = (ctypes.c_void_p * max(len(values), 1))(*map(ctypes.addressof, values))
        return function, (*dim3(launch.shape[0]), *dim3(launch.shape[1]), shared_bytes), values, pointers


def _architecture(torch: Any) -> str:
    """From Hopper on, the `a` unlocks the GPU's own instructions."""
    major, minor = torch.cuda.get_device_capability()
    return f"--gpu-architecture=sm_{major}{minor}{'a' * (major >= 9)}"


BACKEND = CudaBackend
