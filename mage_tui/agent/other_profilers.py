"""Pauses the collector while the program runs a profiler of its own, since CUPTI serves only one client."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .process_state import Agent
from .signals import after_fork, between, finish, suppress

TORCH, PROTON = "torch.profiler", "Proton"

_borrowers: set[object] = set()
"""The collector takes CUPTI back once there is none."""
after_fork(_borrowers.clear)


def _lend(
    agent: Agent, borrower: object, profiler: str, start: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Calls `start` with CUPTI free. It stays so until `_take_back`, unless this raises."""
    has_borrowed = borrower in _borrowers
    try:
        _borrowers.add(borrower)
        if agent.surveyor is not None:
            agent.surveyor.give_way(True)
        if agent.collector.is_on():
            agent.synchronize()
        agent.collector.pause(f"the program used {profiler}, which needs CUPTI to itself")
        return start(*args, **kwargs)
    except BaseException:
        if not has_borrowed:
            finish(functools.partial(_take_back, agent, borrower))
        raise


def _take_back(agent: Agent, borrower: object) -> None:
    _borrowers.discard(borrower)
    if not _borrowers:
        agent.collector.resume()
        if agent.surveyor is not None:
            agent.surveyor.give_way(False)


def _lend_between(agent: Agent, owner: Any, start_name: str, stop_name: str) -> None:
    """Patches two functions of a module or a class, so that torch has CUPTI from the one to the end of the other."""
    start, stop = getattr(owner, start_name), getattr(owner, stop_name)

    @functools.wraps(start)
    def starting(*args: Any, **kwargs: Any) -> Any:
        return _lend(agent, owner, TORCH, _without_teardown, start, *args, **kwargs)

    @functools.wraps(stop)
    def stopping(*args: Any, **kwargs: Any) -> Any:
        return between(int, lambda: _take_back(agent, owner), _without_teardown, stop, *args, **kwargs)

    setattr(owner, start_name, starting)
    setattr(owner, stop_name, stopping)


def _with_variables(values: dict[str, str], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function` with variables that only C code sees."""

    def change() -> None:
        for name, value in values.items():
            os.putenv(name, value)

    def restore() -> None:
        for name in values:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)

    return between(change, restore, function, *args, **kwargs)


def _without_teardown(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Under TEARDOWN_CUPTI=1 Kineto finalizes CUPTI some time after it stops. That would end our recording, and can
    end a program whose graphs we have traced. torch turns it off too, for its own graphs."""
    values = {"TEARDOWN_CUPTI": "0"} if os.environ.get("TEARDOWN_CUPTI") == "1" else {}
    return _with_variables(values, function, *args, **kwargs)


def yield_to_torch(agent: Agent, profiler: ModuleType) -> None:
    _lend_between(agent, profiler, "_prepare_profiler", "_disable_profiler")


def yield_to_torch_profile(agent: Agent, profiler: ModuleType) -> None:
    """Its `cupti_monitor` backend starts before Kineto, and stops after it."""
    _lend_between(agent, profiler._KinetoProfile, "prepare_trace", "stop_trace")


def yield_to_cupti_monitor(agent: Agent, monitor: ModuleType) -> None:
    """For a program that runs the monitor by itself."""
    _lend_between(agent, monitor.CuptiMonitor, "start", "stop")


def _with_our_cupti(agent: Agent, start: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The driver answers only the first copy of CUPTI that asks, so Proton's own copy would make it raise."""
    cupti_path = agent.collector.cupti_path()
    if cupti_path is None:
        return start(*args, **kwargs)
    folder = tempfile.mkdtemp()
    link = os.path.join(folder, "libcupti.so")

    def remove() -> None:
        with suppress(OSError):
            os.unlink(link)
        with suppress(OSError):
            os.rmdir(folder)

    values = dict.fromkeys(("TRITON_CUPTI_LIB_PATH", "TRITON_CUPTI_LIB_BLACKWELL_PATH"), folder)
    return between(lambda: os.symlink(cupti_path, link), remove, _with_variables, values, start, *args, **kwargs)


def yield_to_proton(agent: Agent, profile: ModuleType) -> None:
    library = profile.libproton
    real_start, real_finalize, real_finalize_all = library.start, library.finalize, library.finalize_all
    sessions: set[Any] = set()

    def resume_if_free() -> None:
        if not sessions:
            _take_back(agent, PROTON)

    def start(*args: Any, **kwargs: Any) -> Any:
        session = _lend(agent, PROTON, PROTON, _with_our_cupti, agent, real_start, *args, **kwargs)
        sessions.add(session)
        return session

    def finalize(session: Any, *args: Any, **kwargs: Any) -> Any:
        result = real_finalize(session, *args, **kwargs)
        sessions.discard(session)
        finish(resume_if_free)
        return result

    def finalize_all(*args: Any, **kwargs: Any) -> Any:
        result = real_finalize_all(*args, **kwargs)
        sessions.clear()
        finish(resume_if_free)
        return result

    vars(library).update(start=start, finalize=finalize, finalize_all=finalize_all)
