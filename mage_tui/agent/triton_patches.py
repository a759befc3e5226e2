"""Patches to Triton's launcher, autotuner and benchmark helper."""

from __future__ import annotations

import functools
import time
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .autotune_patches import watch_triton_searches
from .code_files import cache_folder, code_fields
from .compile_patches import watch_triton_compiles
from .describe import Description, declarer, is_generated, parameters_of, show, source_of
from .imports import unpatched
from .launch_site import Args, Site
from .process_state import Agent
from .signals import between, pass_on

FIRST_KERNEL_ARGUMENT = 9
"""The launcher takes the grid, stream, function, two kinds of metadata and two hooks first."""


def describe(kernel: Any, args: Args) -> Description:
    source, metadata = kernel.src, kernel.metadata
    function = getattr(source, "fn", None)
    signature, values = source.signature, args[FIRST_KERNEL_ARGUMENT:]
    names = [str(name) for name in getattr(function, "arg_names", signature)]
    constexprs = []
    for path, value in getattr(source, "constants", {}).items():
        name = names[path[0]] + "".join(f"[{index}]" for index in path[1:])
        constexprs.append((name, show(value)))
    fields = {
        "name": kernel.name,
        "generated": is_generated(kernel.name, function),
        "source": source_of(function),
        "constexprs": constexprs,
        "warps": metadata.num_warps,
        "stages": getattr(metadata, "num_stages", None),
        "ctas": getattr(metadata, "num_ctas", 1),
        "warp_size": getattr(metadata.target, "warp_size", 32),
        "registers": getattr(kernel, "n_regs", None),
        "spills": getattr(kernel, "n_spills", None),
        "shared_bytes": metadata.shared,
        **code_fields(cache_folder(kernel), kernel.asm.get("ttir")),
    }
    if len(values) != len(names):
        return Description(fields, None)
    # Inductor may give a constant an ordinary type, but the TTIR has no parameter for it.
    constant = tuple(f"{name}[" for name, _ in constexprs)
    parameters = [
        parameter
        for index, (name, value) in enumerate(zip(names, values))
        for parameter in parameters_of(
            name, signature.get(name, "constexpr"), f"args[{FIRST_KERNEL_ARGUMENT + index}]", value
        )
        if not f"{parameter.name}[".startswith(constant)
    ]
    declare = declarer(getattr(function, "launch_metadata", None), metadata, names, FIRST_KERNEL_ARGUMENT)
    return Description(fields, parameters, declare)


def also_patch(agent: Agent, module: ModuleType, patch: Callable[[Agent, ModuleType], None], loss: str) -> None:
    """For a second patch to a module, which may fail by itself."""
    try:
        patch(agent, module)
    except Exception as error:
        pass_on()
        agent.note_always(f"This version of {module.__name__} is not supported ({error!r}): {loss}.")


def _skip_idle_hooks(compiled_kernel: Any, knobs: Any) -> tuple[Any, Any] | None:
    """From 3.5 on, Triton builds metadata for its two chains of launch hooks, and calls them, even when they are empty.
    Leaving that out, as older Tritons do, pays for most of what watching a launch costs. Returns the chains."""
    runtime: Any = getattr(knobs, "runtime", None)
    enter: Any = getattr(runtime, "launch_enter_hook", None)
    leave: Any = getattr(runtime, "launch_exit_hook", None)
    if not all(isinstance(getattr(chain, "calls", None), list) for chain in (enter, leave)):
        return None
    build = compiled_kernel.launch_metadata

    @functools.wraps(build)
    def launch_metadata(kernel: Any, *args: Any) -> Any:
        if (
            enter.calls
            or leave.calls
            or runtime.launch_enter_hook is not enter
            or runtime.launch_exit_hook is not leave
        ):
            return build(kernel, *args)
        # The launch goes on to read `kernel.function`, which this sets.
        if kernel.module is None:
            kernel._init_handles()
        return None

    compiled_kernel.launch_metadata = launch_metadata
    return enter, leave


def watch_launches(agent: Agent, compiler: ModuleType) -> None:
    """Patches the class, not its instances, so that kernels compiled earlier are seen too."""
    compiled_kernel = compiler.CompiledKernel
    init_handles = compiled_kernel._init_handles
    # `run` is a property over `_run` in newer Tritons, and a plain attribute in older ones.
    original = vars(compiled_kernel).get("run")
    # The wrapper takes the launcher's own place, which is the one that Inductor clears before it pickles a kernel.
    place = "run" if original is None else "_run"

    idle_hooks = _skip_idle_hooks(compiled_kernel, getattr(compiler, "knobs", None))

    def get_run(kernel: Any) -> Any:
        try:
            launcher = kernel.__dict__[place]
            return launcher if launcher.mage_site else None
        except (AttributeError, KeyError):
            pass_on()
        if original is None:
            init_handles(kernel)
        launcher = kernel.__dict__.get(place) if original is None else original.fget(kernel)
        # A signal handler that launches this kernel may have wrapped it meanwhile.
        if launcher is not None and not hasattr(launcher, "mage_site"):
            # A cycle would delay the kernel's finaliser, which unloads its code.
            site = Site(agent, functools.partial(describe, weakref.proxy(kernel)))
            launcher = kernel.__dict__[place] = site.wrap(launcher, idle_hooks)
        return launcher

    def set_run(kernel: Any, launcher: Any) -> None:
        kernel.__dict__[place] = launcher

    compiled_kernel.run = property(get_run, set_run)
    also_patch(agent, compiler, watch_triton_compiles, "Triton's compilations are not listed")


def watch_autotuner(agent: Agent, autotuner: ModuleType) -> None:
    autotuner.Autotuner._bench = agent.as_tuning(autotuner.Autotuner._bench)
    also_patch(agent, autotuner, watch_triton_searches, "Triton's autotuning searches are not listed")


def watch_cache_flushes(agent: Agent, backends: ModuleType) -> None:
    """Waiting around each flush would change what do_bench measures, so the flushes are only marked. The fence
    lets the first one open a buffer, from which the recorder learns what a flush looks like."""

    def fenced(allocate: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(allocate)
        def get_empty_cache_for_benchmark(*args: Any, **kwargs: Any) -> Any:
            cache = allocate(*args, **kwargs)
            if agent.recording() is not None:
                agent.fence()
            return cache

        return get_empty_cache_for_benchmark

    def marked(clear: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(clear)
        def clear_cache(*args: Any, **kwargs: Any) -> Any:
            recording = agent.recording()
            if recording is None:
                return clear(*args, **kwargs)
            began = time.monotonic_ns()
            mute = agent.collector.mute_ops
            result = between(lambda: mute(True), lambda: mute(False), clear, *args, **kwargs)
            returned = time.monotonic_ns()
            recording.thread.log((began - returned, returned))
            return result

        return clear_cache

    for name, backend in backends.backends.items():
        if name in ("nvidia", "amd"):
            driver = backend.driver
            driver.get_empty_cache_for_benchmark = fenced(unpatched(driver.get_empty_cache_for_benchmark))
            driver.clear_cache = marked(unpatched(driver.clear_cache))
