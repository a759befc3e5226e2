"""Times launches under TRITON_INTERPRET=1, by the CPU's clock, and sends the work that they did."""

from __future__ import annotations

import functools
import inspect
import time
import weakref
from types import ModuleType, SimpleNamespace
from typing import Any

from . import wire
from .describe import Description, declarer, parameters_of, show, source_of
from .interpreter_work import Counting, Work, watch_work
from .launch_site import Args, Site
from .process_state import Agent
from .signals import pass_on

NO_DEVICE = -1
_SHORT_DTYPES = (("torch.", ""), ("bfloat", "bf"), ("float", "fp"), ("uint", "u"), ("int", "i"), ("bool", "u1"))


def _type_of(value: Any) -> Any:
    """As Triton's compiler would name it; the interpreter keeps no signature."""
    if isinstance(value, tuple):
        return tuple(_type_of(part) for part in value)
    dtype = getattr(value, "dtype", None) or getattr(getattr(value, "base", None), "dtype", None)
    if dtype is not None and (hasattr(value, "data_ptr") or hasattr(value, "block_shape")):
        name = str(dtype)
        for long, short in _SHORT_DTYPES:
            name = name.replace(long, short)
        return f"*{name}" if hasattr(value, "data_ptr") else f"tensordesc<{name}[]>"
    if isinstance(value, int):
        return "u1" if isinstance(value, bool) else "i32" if -(2**31) <= value < 2**31 else "i64"
    return "fp32" if isinstance(value, float) else "constexpr"


def _describe(origin: Any, types: Args, constexprs: Args, args: Args) -> Description:
    source = source_of(origin)
    name = origin.fn.__name__
    fields = {"name": name, "source": source, "constexprs": constexprs}
    parameters = [
        parameter
        for index, argument in enumerate(origin.arg_names)
        for parameter in parameters_of(argument, types[index], f"args[{3 + index}]", args[3 + index])
    ]
    launch_metadata = getattr(origin, "kwargs", None) or origin.rewriter.kwargs
    declare = declarer(launch_metadata.get("launch_metadata"), SimpleNamespace(name=name), origin.arg_names, 3)
    return Description(fields, parameters, declare)


def watch_launches(agent: Agent, interpreter: ModuleType) -> None:
    rewrite, execute = interpreter.InterpretedFunction.rewrite, interpreter.GridExecutor.__call__
    # The executor gets only the rewritten function, which has neither the source nor launch_metadata.
    origins: dict[weakref.ref[Any], tuple[Any, dict[Args, Site]]] = {}
    counting, can_count = Counting(), True
    try:
        numpy = interpreter.np
        watch_work(interpreter, counting)
    except Exception as error:
        pass_on()
        can_count = False
        agent.note(f"The work of interpreted launches is not counted, as this Triton is not supported ({error!r}).")

    @functools.wraps(rewrite)
    def remember_origin(origin: Any) -> Any:
        function = rewrite(origin)
        origins.setdefault(weakref.ref(function, origins.pop), (origin, {}))
        return function

    def call_id(executor: Any, grid: Args, args: Args, kwargs: dict[str, Any], work: Work | None) -> int:
        origin, sites = origins[weakref.ref(executor.fn)]
        named = inspect.signature(origin.fn).bind(*args, **{k: v for k, v in kwargs.items() if k in origin.arg_names})
        named.apply_defaults()
        values = named.arguments
        types = tuple("constexpr" if name in executor.constexprs else _type_of(value) for name, value in values.items())
        constexprs = tuple((name, show(values[name])) for name in executor.constexprs)
        if (types, constexprs) not in sites:
            sites[types, constexprs] = Site(agent, functools.partial(_describe, origin, types, constexprs))
        counted = {"counted": work.cost()} if work else None
        return sites[types, constexprs].call_id((*grid, 1, 1)[:3] + tuple(values.values()), counted)

    @functools.wraps(execute)
    def timed(executor: Any, *args: Any, **kwargs: Any) -> Any:
        recording = agent.recording()
        if recording is None:
            return execute(executor, *args, **kwargs)
        grid = given = executor.grid

        def remember_grid(meta: Any) -> Any:
            nonlocal grid
            grid = given(meta)
            return grid

        # A signal handler may launch in the middle of another launch.
        outer_work, work = counting.work, Work(numpy) if can_count else None
        start = time.monotonic_ns()
        try:
            executor.grid, counting.work = remember_grid if callable(given) else given, work
            result = execute(executor, *args, **kwargs)
        finally:
            executor.grid, counting.work = given, outer_work
        duration = time.monotonic_ns() - start
        try:
            call = call_id(executor, grid, args, kwargs, work)
        except Exception as error:
            pass_on()
            agent.note(f"Some interpreted launches are missing, as they could not be read ({error!r}).")
        else:
            if call:
                fields = (call, start, duration, NO_DEVICE, recording.thread.tuning)
                recording.link.post(wire.TIMED, wire.TIMED_FIELDS.pack(*fields))
        return result

    interpreter.InterpretedFunction.rewrite = remember_origin
    interpreter.GridExecutor.__call__ = timed
