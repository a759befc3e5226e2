"""Reports each search of Triton's or Inductor's autotuner. It adds nothing to a launch that needs no search."""

from __future__ import annotations

import functools
import math
import time
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import native
from .describe import show
from .process_state import Agent
from .signals import between, pass_on, suppress


class _Search:
    def __init__(self, expected: int | None = None) -> None:
        self.start_ns = time.monotonic_ns()
        self.expected = expected
        self.trials: list[tuple[Any, Any]] = []
        """Each configuration, and its time or its quantiles in milliseconds."""

    def report(self, agent: Agent, kernel: str, key: list[tuple[str, str]], winner: Any) -> None:
        if not self.trials:
            return
        trials = [{"config": _config_text(config), "duration_ns": _duration_ns(each)} for config, each in self.trials]
        any_ran = any(trial["duration_ns"] is not None for trial in trials)
        tuning = {"kernel": kernel, "key": key, "trials": trials, "winner": _config_text(winner) if any_ran else None}
        duration_ns = time.monotonic_ns() - self.start_ns
        agent.send_event("tuning", **tuning, start_ns=self.start_ns, duration_ns=duration_ns)


class _ThreadState(native._local):
    is_trying = False


_thread = _ThreadState()


def is_trying_configs() -> bool:
    """Whether what this thread compiles now is one of an autotuner's configurations."""
    return _thread.is_trying


def _searches() -> dict[weakref.ref[Any], _Search]:
    """Those that this thread is making, by autotuner."""
    searches: dict[weakref.ref[Any], _Search] = vars(_thread).setdefault("searches", {})
    return searches


def _begin_search(autotuner: Any, search: _Search) -> None:
    _searches()[weakref.ref(autotuner, _searches().pop)] = search


def _trying_configs(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    was_trying = _thread.is_trying
    try:
        _thread.is_trying = True
        return function(*args, **kwargs)
    finally:
        _thread.is_trying = was_trying


class _noting_errors:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if error is not None:
            pass_on()
            self._agent.note(f"Some autotuning searches are missing, as they could not be read ({error!r}).")
        return True


def _config_text(config: Any) -> str:
    settings = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
    if getattr(config, "num_ctas", 1) != 1:
        settings["num_ctas"] = config.num_ctas
    if getattr(config, "maxnreg", None) is not None:
        settings["maxnreg"] = config.maxnreg
    return ", ".join(f"{name}={show(value)}" for name, value in settings.items())


def _duration_ns(timing: Any) -> float | None:
    """Of quantiles, the first is the median. A configuration that failed has infinity."""
    milliseconds = float(timing[0] if isinstance(timing, (list, tuple)) else timing)
    return milliseconds * 1e6 if math.isfinite(milliseconds) else None


def _key(autotuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, str]]:
    """Triton searches again for new values of the arguments named as its key, and for new dtypes of any."""
    named = {**dict(zip(autotuner.arg_names, args)), **kwargs}
    key = {name: show(named[name]) for name in autotuner.keys if name in named}
    for name in autotuner.arg_names:
        if name not in key and hasattr(named.get(name), "dtype"):
            key[name] = str(named[name].dtype).rpartition(".")[2]
    return list(key.items())


def watch_triton_searches(agent: Agent, module: ModuleType) -> None:
    """A search prunes its configurations, then times each that is left, unless the cache on disk has the result."""
    tuner = module.Autotuner
    prune, bench, warm_up = tuner.prune_configs, tuner._bench, tuner.warmup

    @functools.wraps(prune)
    def prune_configs(autotuner: Any, *args: Any, **kwargs: Any) -> Any:
        configs = prune(autotuner, *args, **kwargs)
        with _noting_errors(agent):
            _begin_search(autotuner, _Search(len(configs)))
        return configs

    @functools.wraps(bench)
    def _bench(autotuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        timing = _trying_configs(bench, autotuner, *args, **kwargs)
        with _noting_errors(agent):
            search = _searches().get(weakref.ref(autotuner))
            if search is not None:
                search.trials.append((kwargs["config"], timing))
                if len(search.trials) == search.expected:
                    _searches().pop(weakref.ref(autotuner), None)
                    winner, _ = min(search.trials, key=lambda trial: trial[1])
                    search.report(agent, autotuner.base_fn.__name__, _key(autotuner, args, kwargs), winner)
        return timing

    @functools.wraps(warm_up)
    def warmup(autotuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _trying_configs(warm_up, autotuner, *args, **kwargs)

    tuner.prune_configs, tuner._bench, tuner.warmup = prune_configs, _bench, warmup


def watch_inductor_searches(agent: Agent, heuristics: ModuleType) -> None:
    tuner = heuristics.CachingAutotuner
    bench, precompile = tuner.bench, tuner._precompile_config

    @functools.wraps(bench)
    def timed(autotuner: Any, launcher: Any, /, *args: Any, **kwargs: Any) -> Any:
        timing = bench(autotuner, launcher, *args, **kwargs)
        with _noting_errors(agent):
            if (search := _searches().get(weakref.ref(autotuner))) is not None:
                search.trials.append((launcher.config, timing))
        return timing

    @functools.wraps(precompile)
    def precompile_config(autotuner: Any, *args: Any, **kwargs: Any) -> Any:
        # It drops its list once all on it are compiled, so what comes later is a further candidate.
        if len(getattr(autotuner, "configs", None) or ()) == 1:
            return precompile(autotuner, *args, **kwargs)
        return _trying_configs(precompile, autotuner, *args, **kwargs)

    def reported(search_method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(search_method)
        def method(autotuner: Any, /, *args: Any, **kwargs: Any) -> Any:
            search = _Search()

            def begin() -> None:
                with _noting_errors(agent):
                    _begin_search(autotuner, search)

            def end() -> None:
                with _noting_errors(agent):
                    _searches().pop(weakref.ref(autotuner), None)

            result = between(begin, end, search_method, autotuner, *args, **kwargs)
            with _noting_errors(agent):
                winner = (result or autotuner.launchers[0]).config
                _add_starting_point(search, autotuner, winner)
                search.report(agent, autotuner.fn.__name__, [], winner)
            return result

        return method

    tuner.bench, tuner._precompile_config = timed, precompile_config
    tuner.autotune_to_one_config = reported(tuner.autotune_to_one_config)
    # The public method is called for every launch of a kernel that cannot be tuned in this way.
    if hasattr(tuner, "_coordinate_descent_tuning"):
        tuner._coordinate_descent_tuning = reported(tuner._coordinate_descent_tuning)


def _add_starting_point(search: _Search, autotuner: Any, winner: Any) -> None:
    """Coordinate descent does not time again what the search before it did, and that may still win."""
    if search.trials and _config_text(winner) not in {_config_text(config) for config, _ in search.trials}:
        with suppress(AttributeError):
            timing = autotuner.coordesc_tuner.lookup_in_cache(winner)
            if timing is not None:
                search.trials.insert(0, (winner, timing))
