"""Patches to torch.compile's backend. Its static launcher goes round Triton's; its other one is Triton's own."""

from __future__ import annotations

import functools
import gc
import os
import sys
from types import FrameType, ModuleType
from typing import Any

from .autotune_patches import watch_inductor_searches
from .code_files import code_fields
from .describe import Description, parameters_of, show, source_of
from .launch_site import Args, Site
from .process_state import Agent
from .signals import pass_on
from .triton_patches import also_patch

FIRST_KERNEL_ARGUMENT = 4
"""The static launcher takes the grid and the stream first."""


def _calling_autotuner(autotuner_class: type) -> Any:
    """A compile result that came out of a cache has no source, but the autotuner that launches it does."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",) and "triton_heuristics" in frame.f_code.co_filename:
            owner = frame.f_locals.get("self")
            if isinstance(owner, autotuner_class):
                return owner
        frame = frame.f_back
    return None


def _cache_folder(heuristics: ModuleType, result: Any) -> str | None:
    """A static kernel keeps no code, but Inductor loads its binary from Triton's cache, where the rest lies too."""
    try:
        root = heuristics.triton_cache_dir(result.compile_meta.get("device", 0))
        return str(os.path.join(root, heuristics.triton_hash_to_path_key(result.kernel.hash)))
    except Exception:
        pass_on()
        return None


def _describe(
    autotuner_class: type, facts: dict[str, Any], meta: dict[str, Any], names: list[str], folder: str | None, args: Args
) -> Description:
    autotuner = _calling_autotuner(autotuner_class)
    fields = {
        **facts,
        "generated": not getattr(autotuner, "custom_kernel", True),
        "source": source_of(getattr(autotuner, "fn", None), getattr(autotuner, "filename", None)),
        "constexprs": [(str(name), show(value)) for name, value in meta["constants"].items()],
        "stages": meta.get("num_stages"),
        **code_fields(folder),
    }
    typed = [(name, meta["signature"].get(name, "constexpr")) for name in names]
    passed = [(name, kind) for name, kind in typed if kind != "constexpr" and name not in meta["constants"]]
    if len(passed) != len(args) - FIRST_KERNEL_ARGUMENT:
        return Description(fields, None)
    parameters = [
        parameter
        for index, (name, kind) in enumerate(passed, FIRST_KERNEL_ARGUMENT)
        for parameter in parameters_of(name, kind, f"args[{index}]", args[index])
    ]
    return Description(fields, parameters)


def watch_kernels(agent: Agent, heuristics: ModuleType) -> None:
    autotuner_class = heuristics.CachingAutotuner
    autotuner_class.bench = agent.as_tuning(autotuner_class.bench)
    also_patch(agent, heuristics, watch_inductor_searches, "Inductor's autotuning searches are not listed")
    generate = heuristics.CompileResult._gen_launcher_code

    def watch(result: Any, scope: dict[str, Any]) -> None:
        """`scope` is the globals of a generated launcher, which calls `runner`."""
        try:
            runner, kernel = scope["runner"], result.kernel
            if hasattr(runner, "mage_site"):
                return
            if "bin" in scope:
                scope["runner"] = kernel.run
                return
            facts = {"name": kernel.name, "warps": kernel.num_warps, "shared_bytes": kernel.shared}
            facts.update(registers=kernel.n_regs, spills=kernel.n_spills)
            known = (facts, result.compile_meta, kernel.arg_names, _cache_folder(heuristics, result))
            site = Site(agent, functools.partial(_describe, autotuner_class, *known))
            scope["runner"] = site.wrap(runner)
            # Inductor finds the kernel behind a runner this way, to build its faster launcher.
            scope["runner"].__self__ = kernel
        except Exception as error:
            pass_on()
            agent.note(f"Some of Inductor's kernels lack source and shapes ({error!r}).")

    @functools.wraps(generate)
    def generate_watched(result: Any, scope: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        watch(result, scope)
        return generate(result, scope, *args, **kwargs)

    heuristics.CompileResult._gen_launcher_code = generate_watched

    if hasattr(autotuner_class, "_build_fast_launcher"):
        build_fast = autotuner_class._build_fast_launcher

        @functools.wraps(build_fast)
        def build_fast_watched(autotuner: Any, launcher: Any, *args: Any, **kwargs: Any) -> Any:
            fast = build_fast(autotuner, launcher, *args, **kwargs)
            _watch_like(fast, launcher)
            return fast

        autotuner_class._build_fast_launcher = build_fast_watched

    # While the module is being imported no kernel exists yet, and the heap is not worth a walk.
    if not getattr(heuristics.__spec__, "_initializing", False):
        for autotuner in [item for item in gc.get_objects() if issubclass(type(item), autotuner_class)]:
            for launcher in getattr(autotuner, "launchers", ()):
                for result in autotuner.compile_results:
                    if result.config is launcher.config:
                        watch(result, launcher.__globals__)
                _watch_like(getattr(autotuner, "_cached_launcher", None), launcher)


def _watch_like(fast: Any, launcher: Any) -> None:
    site = getattr(getattr(launcher, "__globals__", {}).get("runner"), "mage_site", None)
    runner = getattr(fast, "__globals__", {}).get("runner")
    if site is not None and runner is not None and not hasattr(runner, "mage_site"):
        fast.__globals__["runner"] = site.wrap(runner)


def watch_benchmarks(agent: Agent, benchmarking: ModuleType) -> None:
    base = benchmarking.Benchmarker
    for benchmarker in list(vars(benchmarking).values()):
        if isinstance(benchmarker, type) and issubclass(benchmarker, base):
            for name, method in list(vars(benchmarker).items()):
                if name == "benchmark" or name.startswith("benchmark_gpu"):
                    setattr(benchmarker, name, agent.as_tuning(method))
