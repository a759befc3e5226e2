"""Makes a range of what lies between cudaProfilerStart and cudaProfilerStop, which the recorder saves as a session."""

from __future__ import annotations

import atexit
import functools
from types import ModuleType
from typing import Any

from .process_state import Agent, RangeToken
from .signals import after_fork
from .wire import PROFILER_RANGE


def watch_cuda_profiler(agent: Agent, cuda: ModuleType) -> None:
    """All of torch's ways to these two calls end in the module that `torch.cuda.cudart()` returns."""
    runtime = cuda._cudart
    if runtime is None:
        return
    start, stop = runtime.cudaProfilerStart, runtime.cudaProfilerStop
    opened: RangeToken = []

    def begin() -> None:
        # As in CUDA, the calls do not nest.
        if not opened:
            agent.begin_range(PROFILER_RANGE, opened)

    def close() -> None:
        agent.lock.run(agent.end_range, opened, PROFILER_RANGE)
        agent.windows.release(PROFILER_RANGE)

    @functools.wraps(start)
    def begin_window(*args: Any, **kwargs: Any) -> Any:
        # It may be the call that starts CUDA, and with it the collector.
        result = start(*args, **kwargs)
        agent.windows.hold(PROFILER_RANGE)
        agent.lock.run(begin)
        return result

    @functools.wraps(stop)
    def end_window(*args: Any, **kwargs: Any) -> Any:
        close()
        return stop(*args, **kwargs)

    def close_at_exit() -> None:
        """Without the collector, a range is sent only as it ends."""
        if opened and not agent.collector.is_on():
            close()

    vars(runtime).update(cudaProfilerStart=begin_window, cudaProfilerStop=end_window)
    atexit.register(close_at_exit)
    after_fork(opened.clear)
