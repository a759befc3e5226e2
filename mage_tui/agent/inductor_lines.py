"""Finds the line of the program that each of Inductor's kernels was made from.

A compiled graph keeps two texts, in the cache too: its code, whose comments list each kernel's nodes, and its graph,
whose comments give each node's line.
"""

from __future__ import annotations

import functools
import os
import re
from collections import Counter
from types import ModuleType
from typing import Any

from .process_state import Agent
from .signals import suppress
from .stacks import HIDDEN, owner_of

_GRAPH_LINE = re.compile(r"^\s*(?:# (?:.* )?File: (.+?):(\d+) in |# No stacktrace|(\w+)(?:: .*?)? = )", re.MULTILINE)
_KERNEL = re.compile(r"^# kernel path: (.*)\n((?:#.*\n)+)", re.MULTILINE)
_NODE = re.compile(r"%(\w+) : .*= call_function")

_lines: dict[str, tuple[str, int]] = {}
"""By the name of the kernel's file."""


def line_of(kernel_file: str | None) -> tuple[str, int] | None:
    return _lines.get(os.path.basename(kernel_file or ""))


def kernel_lines(code: str, graph: str) -> dict[str, tuple[str, int]]:
    """A kernel's line is the one from which most of its nodes come."""
    node_lines, current = {}, None
    for file, line, node in _GRAPH_LINE.findall(graph):
        if not node:
            current = (file, int(line)) if file and owner_of(file) != HIDDEN else None
        elif current is not None:
            node_lines[node] = current
    found = {}
    for path, comments in _KERNEL.findall(code):
        counts = Counter(node_lines[node] for node in _NODE.findall(comments) if node in node_lines)
        found.update({os.path.basename(path): line for line, _ in counts.most_common(1)})
    return found


def watch_graphs(_agent: Agent, output_code: ModuleType) -> None:
    post_compile = output_code.CompiledFxGraph.post_compile

    @functools.wraps(post_compile)
    def post_compile_and_read(graph: Any, *args: Any, **kwargs: Any) -> Any:
        with suppress(AttributeError, TypeError):
            _lines.update(kernel_lines(graph.source_code, graph.inductor_post_grad_graph_str))
        return post_compile(graph, *args, **kwargs)

    output_code.CompiledFxGraph.post_compile = post_compile_and_read
