"""Reports each compilation by Triton or torch.compile. Their own hooks are left to the program."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from . import native
from .autotune_patches import is_trying_configs
from .describe import show
from .process_state import Agent
from .signals import pass_on, uninterrupted_start

OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion", "debug", "launch_pdl")
LONGEST_REASON = 300

Path = tuple[int, ...]
"""An argument's position, then its place within tuples."""


class _Compiling(native._local):
    source_id: int | None = None
    start_ns = 0
    cached = True


def _report(agent: Agent, kernel: str, duration_ns: int, **fields: Any) -> None:
    start_ns = time.monotonic_ns() - duration_ns
    agent.send_event("compilation", kernel=kernel, start_ns=start_ns, duration_ns=duration_ns, **fields)


def _specialisations(source: Any, path: Path, name: str, kind: Any) -> Iterator[tuple[str, str]]:
    if path in source.constants:
        value = source.constants[path]
        is_implied = type(value) is int and value == 1 and not source.fn.params[path[0]].is_constexpr
        yield name, "equal to 1" if is_implied else show(value)
    elif isinstance(kind, tuple):
        for index, part in enumerate(kind):
            yield from _specialisations(source, (*path, index), f"{name}[{index}]", part)
    else:
        divisor = dict(source.attrs.get(path, ())).get("tt.divisibility")
        if kind.startswith("*"):
            yield name, f"{kind.lstrip('*k')} pointer" + (f", aligned to {divisor} bytes" if divisor else "")
        else:
            yield name, kind + (f", a multiple of {divisor}" if divisor else "")


def _key(kernel: Any) -> list[tuple[str, str]]:
    source = kernel.src
    key: dict[str, str] = {}
    for index, name in enumerate(source.fn.arg_names):
        key.update(_specialisations(source, (index,), name, source.signature.get(name, "constexpr")))
    for option in OPTIONS:
        if hasattr(kernel.metadata, option):
            key.setdefault(option, show(getattr(kernel.metadata, option)))
    return list(key.items())


def _is_inductors_worker() -> bool:
    """Inductor's compile workers report nothing: there are dozens, and their time is part of torch.compile's."""
    workers = sys.modules.get("torch._inductor.compile_worker.utils")
    return hasattr(workers, "in_toplevel_process") and workers is not None and not workers.in_toplevel_process()


def watch_triton_compiles(agent: Agent, compiler: ModuleType) -> None:
    """Each kernel keeps its own reference to `compile`, so the methods that it calls are patched: the first, the
    last, and one that it skips when the cache has the kernel."""
    compiling = _Compiling()
    begin, end = compiler.ASTSource.parse_options, compiler.CompiledKernel.__init__

    def watch_front_end(source_class: Any) -> None:
        make_ir = source_class.make_ir
        if hasattr(make_ir, "mage_watched"):
            return

        @functools.wraps(make_ir)
        def watched(*args: Any, **kwargs: Any) -> Any:
            compiling.cached = False
            return make_ir(*args, **kwargs)

        vars(watched)["mage_watched"] = True
        source_class.make_ir = watched

    @functools.wraps(begin)
    def parse_options(source: Any, *args: Any, **kwargs: Any) -> Any:
        # Gluon's subclass has a front end of its own.
        watch_front_end(type(source))
        compiling.source_id, compiling.start_ns, compiling.cached = id(source), time.monotonic_ns(), True
        return begin(source, *args, **kwargs)

    @functools.wraps(end)
    def initialise(kernel: Any, *args: Any, **kwargs: Any) -> None:
        end(kernel, *args, **kwargs)
        source_id, compiling.source_id = compiling.source_id, None
        try:
            if source_id == id(kernel.src) and not _is_inductors_worker():
                fields = {"cached": compiling.cached, "tuning": is_trying_configs(), "key": _key(kernel)}
                _report(agent, kernel.name, time.monotonic_ns() - compiling.start_ns, **fields)
        except Exception as error:
            pass_on()
            agent.note(f"Some of Triton's compilations are missing, as they could not be read ({error!r}).")

    watch_front_end(compiler.ASTSource)
    compiler.ASTSource.parse_options, compiler.CompiledKernel.__init__ = parse_options, initialise


def watch_dynamo_compiles(agent: Agent, metrics_context: ModuleType) -> None:
    """Dynamo gathers facts about each frame that it compiles in this context, whatever its logging is set to."""
    leave = metrics_context.MetricsContext.__exit__

    def report(context: Any) -> None:
        try:
            facts = context._metrics
            if context._level == 1 and facts.get("has_guarded_code"):
                reason = facts.get("recompile_reason")
                _report(
                    agent,
                    facts["co_name"],
                    max(0, time.time_ns() - context._start_time_ns),
                    compiler="torch.compile",
                    # Many functions are called `forward`.
                    key=[("defined at", f"{facts['co_filename']}:{facts['co_firstlineno']}")],
                    reason=reason and reason.strip().partition("\n")[0][:LONGEST_REASON],
                )
        except Exception as error:
            pass_on()
            agent.note(f"Some of torch.compile's compilations are missing, as they could not be read ({error!r}).")

    @functools.wraps(leave)
    @uninterrupted_start
    def leave_and_report(context: Any, *args: Any) -> Any:
        try:
            report(context)
        finally:
            # Even where a signal handler has raised, or Dynamo would stay inside this compilation.
            result = leave(context, *args)
        return result

    metrics_context.MetricsContext.__exit__ = leave_and_report
