"""Counts what Inductor launches to choose between kernels at compile time, inputs included, as tuning."""

from __future__ import annotations

from types import ModuleType

from .process_state import Agent


def watch_templates(agent: Agent, select_algorithm: ModuleType) -> None:
    cache = select_algorithm.AlgorithmSelectorCache
    cache.benchmark_in_current_process = classmethod(agent.as_tuning(cache.benchmark_in_current_process.__func__))


def watch_fusions(agent: Agent, codegen: ModuleType) -> None:
    scheduling = codegen.TritonScheduling
    for name in ("benchmark_codegened_module", "benchmark_combo_kernel"):
        if name in vars(scheduling):
            setattr(scheduling, name, agent.as_tuning(vars(scheduling)[name]))


def watch_padding(agent: Agent, pad_mm: ModuleType) -> None:
    """An older torch has no such function, and the few kernels that make its inputs count as calls."""
    if hasattr(pad_mm, "_should_pad"):
        vars(pad_mm).update(_should_pad=agent.as_tuning(pad_mm._should_pad))
