"""Lets the real JIT, autotuner and compiler run for sm_90 on CPU tensors. Launches only leave CUPTI records."""

import itertools
import time
import types

import torch
import triton
from standin import cuda
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaLauncher

FILL = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIiEESt5arrayIPcLm1EEEEviT0_T1_"
captured = None
"""The launches of the graph that is being captured."""


def run(name, duration_ns, grid, threads):
    if captured is None:
        cuda.launch(name, duration_ns, grid, threads)
        if surveyor := cuda.surveyor():
            # As when torch starts CUDA.
            surveyor.begin()
    else:
        captured.append((name, duration_ns, grid, threads))
        cuda.driver.standin_add_node(*grid)


class Launcher(CudaLauncher):
    """A launch lasts a microsecond, plus a nanosecond for each element of its first tensor."""

    def __init__(self, source, metadata):
        self.name, self.threads = metadata.name, 32 * metadata.num_warps
        self.launch_cooperative_grid = self.launch_pdl = self.gsan_enabled = False
        self.global_scratch_size = self.profile_scratch_size = 0
        self.global_scratch_align = self.profile_scratch_align = 1
        self.arg_annotations, self.kernel_signature = [], b""

    def launch(self, x, y, z, *args):
        if y > 65535:
            raise RuntimeError("Triton Error [CUDA]: invalid argument")
        # Where the hooks are, and whether the kernel's arguments come packed, depends on Triton's version.
        packed_metadata = next(at for at, value in enumerate(args) if isinstance(value, tuple))
        metadata, *hooks = args[packed_metadata + 1 : packed_metadata + 4]
        args = args[-1] if isinstance(args[-2], bytes) else args
        for hook in filter(None, hooks):
            hook(metadata)
        if x * y * z:
            size = next((value.numel() for value in args if isinstance(value, torch.Tensor)), 0)
            run(self.name, 1000 + size, (x, y, z), self.threads)


class Event:
    def __init__(self, enable_timing=False):
        self.moment_ns = None

    def record(self):
        self.moment_ns = max(time.time_ns(), cuda.busy_until_ns)

    def query(self):
        return time.time_ns() >= self.moment_ns

    def elapsed_time(self, end):
        return (end.moment_ns - self.moment_ns) / 1e6


class Graph:
    ids = itertools.count(2)

    def capture_begin(self):
        global captured
        captured = self.launches = []
        self.id = next(Graph.ids)
        cuda.driver.standin_capture(1)

    def capture_end(self):
        global captured
        captured = None
        cuda.driver.standin_capture(0)

    def replay(self):
        correlation = cuda.next_correlation()
        for node, launch in enumerate(self.launches):
            cuda.launch(*launch, graph=self.id, node=node, correlation=correlation)


class Cache:
    def zero_(self):
        run(FILL, 80_000, (65536, 1, 1), 128)


class Driver(triton.backends.backends["nvidia"].driver):
    def __init__(self):
        self.launcher_cls = Launcher
        self.utils = types.SimpleNamespace(
            load_binary=lambda *args: (1, 1, 24, 0, 1024)[: 4 if triton.__version__ < "3.4" else 5],
            unload_module=lambda module: None,
            get_device_properties=lambda device: {"max_shared_mem": 232448},
        )
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda device: 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


def _move_graphs_off_their_native_base():
    """Which cannot be made without a GPU. The methods' `super()` follows their shared `__class__` cell."""
    methods = {
        name: each for name, each in vars(torch.cuda.CUDAGraph).items() if name not in ("__dict__", "__weakref__")
    }
    moved = type("CUDAGraph", (type("Base", (), {}),), methods)
    (cell,) = moved.__new__.__closure__
    cell.cell_contents = torch.cuda.CUDAGraph = torch.cuda.graphs.CUDAGraph = moved


def _name_triton_by_its_version():
    """Its caches go by a hash of its own library, of some hundred MB, which each process would read."""
    for module in (triton.runtime.cache, triton.compiler.compiler):
        if hasattr(module, "triton_key"):
            module.triton_key = lambda: f"stand-in {triton.__version__}"


def install():
    _name_triton_by_its_version()
    empty = torch.empty
    torch.empty = lambda *args, **kwargs: Cache() if kwargs.get("device") == "cuda" else empty(*args, **kwargs)
    card = types.SimpleNamespace(uuid="a0" * 16, name="Stand-in A", major=9, minor=0, multi_processor_count=132)
    vars(torch.cuda).update(
        Event=Event,
        synchronize=cuda.synchronize,
        is_initialized=lambda: True,
        is_current_stream_capturing=lambda: captured is not None,
        current_device=lambda: 0,
        current_stream=lambda device=None: types.SimpleNamespace(cuda_stream=0),
        set_device=lambda device: None,
        get_device_properties=lambda device: card,
    )
    if torch.version.cuda:
        _move_graphs_off_their_native_base()
    # Beneath torch's own class, so that the agent's patch to that class is what runs.
    base = torch.cuda.CUDAGraph.__mro__[1]
    base.__new__ = lambda cls, *args: object.__new__(cls)
    base.__init__ = lambda self, *args: None
    base.capture_begin = lambda self, *args, **kwargs: Graph.capture_begin(self)
    base.capture_end, base.replay = Graph.capture_end, Graph.replay
    # From torch 2.14, a capture ends in steps.
    base.capture_end_pre, base._has_graph_exec = Graph.capture_end, True
    base.capture_end_post = base.instantiate = base.reset = lambda self: None
    cuda.init()
    triton.runtime.driver.set_active(Driver())
