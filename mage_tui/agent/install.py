"""Sets the agent up in a process. The patches, and all that they need, load only when torch or Triton does."""

from __future__ import annotations

import atexit
import os
import sys
from importlib import import_module

from . import native  # noqa: F401
from .collector import Collector
from .handled_signals import note_handled_signals
from .handover import ask_before_ending
from .imports import ImportWatcher
from .signals import after_fork, pass_on, remember_handlers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import NoReturn

    from .imports import Callback
    from .process_state import Agent

SOCKET_VARIABLE = "MAGE_TUI_SOCKET"
SESSION_VARIABLE = "MAGE_TUI_SESSION"
"""`ORIGIN_NS:PATH` of the session that is recording this process."""
COLLECTOR_VARIABLE = "MAGE_TUI_COLLECTOR"
OPS_VARIABLE = "MAGE_TUI_OPS"
"""1 surveys every step, and 0 none."""
EXIT_WAIT_S, SHORT_WAIT_S = 2.0, 0.3
"""For kernels that are still queued when the program ends."""

# The program's module: our module, our function, and what is lost if the patch does not fit.
PATCHES = {
    "triton.compiler.compiler": ("triton_patches", "watch_launches", "Triton kernels lack source and shapes"),
    "triton.runtime.autotuner": ("triton_patches", "watch_autotuner", "Triton's tuning trials count as calls"),
    "triton.backends": ("triton_patches", "watch_cache_flushes", "do_bench's cache flushes count as calls"),
    "triton.runtime.interpreter": ("interpreter", "watch_launches", "interpreted kernels are missing"),
    "torch._inductor.runtime.triton_heuristics": (
        "inductor",
        "watch_kernels",
        "Inductor's kernels lack source and shapes, and their tuning trials may count as calls",
    ),
    "torch._inductor.runtime.benchmarking": ("inductor", "watch_benchmarks", "Inductor's trials count as calls"),
    "torch._inductor.select_algorithm": ("inductor_choices", "watch_templates", "some tuning counts as calls"),
    "torch._inductor.codegen.triton": ("inductor_choices", "watch_fusions", "some tuning counts as calls"),
    "torch._inductor.fx_passes.pad_mm": ("inductor_choices", "watch_padding", "some tuning counts as calls"),
    "triton.profiler.profile": ("other_profilers", "yield_to_proton", "kernels after Proton starts are missing"),
    "torch._dynamo.trace_rules": ("torch_patches", "hide_from_dynamo", "torch.compile may try to trace mage-tui"),
    "torch._dynamo.metrics_context": ("compile_patches", "watch_dynamo_compiles", "torch.compile's work is not listed"),
    "torch.cuda": ("cuda_profiler", "watch_cuda_profiler", "cudaProfilerStart and cudaProfilerStop save no window"),
    "torch.cuda.graphs": ("graph_patches", "watch_graphs", "CUDA graphs, and launches near a capture, may lack shapes"),
    "torch.autograd": ("torch_patches", "watch_record_function", "optimizer steps and record_function are missing"),
    "torch.distributed.distributed_c10d": ("torch_patches", "watch_rank", "processes are shown by pid, not rank"),
    "torch.profiler.profiler": ("other_profilers", "yield_to_torch_profile", "kernels after cupti_monitor are missing"),
    "torch.profiler._cupti_monitor": ("other_profilers", "yield_to_cupti_monitor", "kernels after it are missing"),
    "torch.autograd.profiler": ("other_profilers", "yield_to_torch", "kernels after torch.profiler are missing"),
}
# Only for a whole program, and not for a block of one.
RUN_PATCHES = {
    "torch": ("survey", "watch_ops", "library kernels lack ops and costs, and idle time lacks causes"),
    "torch.cuda.memory": ("memory", "watch_memory", "memory is not shown"),
    "torch._inductor.output_code": ("inductor_lines", "watch_graphs", "Inductor's kernels lack their lines"),
    "jax": ("sampler", "watch_stack", "idle time lacks causes"),
    "cupy": ("sampler", "watch_stack", "idle time lacks causes"),
}


class Installation:
    def __init__(self, socket_path: str | None, collector_path: str | None) -> None:
        self.collector = Collector(collector_path)
        self.socket_path = socket_path
        self.address = os.environ.get(SESSION_VARIABLE) if socket_path else None
        self._agent: Agent | None = None
        patches = {**PATCHES, **RUN_PATCHES} if socket_path else PATCHES
        self._watcher = ImportWatcher({name: self._patcher(*patch) for name, patch in patches.items()})

    @property
    def agent(self) -> Agent:
        if self._agent is None:
            from .process_state import Agent

            made = Agent(self.socket_path, self.collector)
            # Another thread may have made one meanwhile.
            self._agent = self._agent or made
        return self._agent

    def drain(self) -> None:
        self.collector.drain(EXIT_WAIT_S)
        if self._agent is not None:
            self._agent.drain(EXIT_WAIT_S)
        # Other Pythons, such as a wrapper script's, are not what the kernels came from.
        if self._agent is not None or self.collector.is_on():
            self.report_versions()

    def report_versions(self) -> None:
        # An import can fail this late, or this short of descriptors.
        try:
            from .versions import report
        except Exception:
            pass_on()
            return
        report(self.socket_path)

    def drain_before_exit(self, status: int) -> None:
        """Sends what it can and exits, for os._exit. Returns only where the collector is off."""
        if self._agent is not None:
            self._agent.drain(0)
        self.collector.drain_and_exit(SHORT_WAIT_S, status)

    def watch_imports(self) -> None:
        self._watcher.install()

    def _patcher(self, file: str, function: str, loss: str) -> Callback:
        begun: list[ModuleType] = []
        done: list[ModuleType] = []

        def patch(module: ModuleType) -> None:
            """May be called again, as after a signal handler has raised in it, but patches no module twice."""
            try:
                remember_handlers()
                apply, agent = getattr(import_module(f".{file}", __package__), function), self.agent
                if module not in begun:
                    begun.append(module)
                    apply(agent, module)
                    done.append(module)
                elif module not in done:
                    agent.note_always(f"A signal interrupted the patch to {module.__name__}, so perhaps {loss}.")
            except Exception as error:
                pass_on()
                if self._agent is not None:
                    self._agent.note_always(f"This version of {module.__name__} is not supported ({error!r}): {loss}.")
            self.report_versions()

        return patch


current: Installation | None = None


def install(socket_path: str | None, collector_path: str | None) -> Installation:
    global current
    if current is None:
        current = Installation(socket_path, collector_path)
    current.watch_imports()
    return current


def _tell_collector() -> None:
    """Tells the collector that this Python has the agent. putenv leaves os.environ as it was."""
    os.putenv("MAGE_TUI_AGENT_PID", str(os.getpid()))


def install_from_environment() -> None:
    if not os.environ.get(SOCKET_VARIABLE):
        return
    note_handled_signals()
    installation = install(os.environ[SOCKET_VARIABLE], os.environ.get(COLLECTOR_VARIABLE))
    real_exit = os._exit
    _tell_collector()
    after_fork(_tell_collector)
    ask_before_ending(os.environ[SOCKET_VARIABLE])

    def _exit(status: int) -> NoReturn:
        try:
            installation.drain_before_exit(status)
        finally:
            real_exit(status)

    # C's atexit runs neither after an uncaught Ctrl-C nor in multiprocessing's children, which end by os._exit.
    atexit.register(installation.drain)
    _exit.__doc__, _exit.__module__, _exit.__qualname__ = real_exit.__doc__, "os", "_exit"
    sys.modules["os"]._exit = _exit  # type: ignore[attr-defined]
