"""Small patches to torch: its named ranges, its ranks, and keeping out of Dynamo's way."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from . import native
from .imports import unpatched
from .process_state import Agent, RangeToken
from .signals import uninterrupted_start


def _in_place_of(original: Any, wrapper: Callable[..., Any]) -> Any:
    """TorchScript compiles the original's source, but looks its names up in the wrapper's globals."""
    moved = FunctionType(wrapper.__code__, original.__globals__, closure=wrapper.__closure__)
    return functools.update_wrapper(moved, original)


def watch_record_function(agent: Agent, autograd: ModuleType) -> None:
    """torch puts each optimizer step and each wait for a DataLoader in one. A step hook would be traced by Dynamo."""
    record_function = autograd.profiler.record_function
    enter, leave = unpatched(record_function.__enter__), unpatched(record_function.__exit__)

    thread = native.get_native_id

    open_steps: list[int] = []
    """An optimizer may wrap another."""

    def is_step(scope: Any) -> bool:
        return type(scope.name) is str and scope.name.startswith("Optimizer.step#")

    def end_step() -> None:
        del open_steps[-1:]
        if not open_steps:
            for callback in agent.after_step:
                callback()

    def close(scope: Any, found: list[Any]) -> None:
        """Ends the scope's latest range. `found` keeps which that was, so that a second call ends no other."""
        by_thread = scope.__dict__.get("_mage_tokens", {})
        if not found:
            owner = thread()
            # A generator may leave a scope on another thread than it entered it on.
            if owner not in by_thread and len(owners := list(by_thread)) == 1:
                owner = owners[0]
            found += owner, by_thread[owner][-1] if by_thread.get(owner) else []
        owner, token = found
        agent.end_range(token, scope.name)
        tokens = by_thread.get(owner)
        if tokens and tokens[-1] is token:
            del tokens[-1]
        if not tokens:
            by_thread.pop(owner, None)

    def enter_range(scope: Any) -> Any:
        result, owner = enter(scope), thread()
        token: RangeToken = []
        try:
            # As a decorator, one scope serves all threads and every level of a recursion.
            scope.__dict__.setdefault("_mage_tokens", {}).setdefault(owner, []).append(token)
            agent.begin_range(scope.name, token)
            if is_step(scope):
                open_steps.append(owner)
            return result
        except BaseException:
            close(scope, [owner, token])
            raise

    # A signal that comes during the block's last statement would be handled here, with the range still open.
    @uninterrupted_start
    def leave_range(scope: Any, *error: Any) -> Any:
        found: list[Any] = []
        try:
            close(scope, found)
        except BaseException:
            close(scope, found)
            raise
        result = leave(scope, *error)
        if is_step(scope):
            end_step()
        return result

    record_function.__enter__ = _in_place_of(enter, enter_range)
    record_function.__exit__ = _in_place_of(leave, leave_range)


def watch_rank(agent: Agent, c10d: ModuleType) -> None:
    update = c10d._update_default_pg

    @functools.wraps(update)
    def _update_default_pg(group: Any) -> Any:
        result = update(group)
        if group is not None:
            agent.send_event("rank", rank=group.rank())
        return result

    vars(c10d).update(_update_default_pg=_update_default_pg)


def hide_from_dynamo(_agent: Agent, trace_rules: ModuleType) -> None:
    """After a graph break Dynamo tries to compile each frame that holds a tensor, ours included."""
    trace_rules.SKIP_DIRS.append(os.path.dirname(__file__) + os.sep)
    trace_rules._recompile_re()
