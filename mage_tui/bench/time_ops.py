"""Times one op at one size beside its peers, which are other implementations of it."""

import importlib.util
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from mage_tui.bench.check_ops import ALLOWED_ERROR, largest_error
from mage_tui.bench.op_cases import OPS, Function, Maker, Op, Size, as_tuple, gradients
from mage_tui.check.timing.rounds import Sampler, median_of, speedup, take_turns
from mage_tui.records.library_results import BenchRow, Direction, Timing

OURS = "mage-tui"
Clock = Callable[[Callable[[], object], Callable[[], object]], Sampler]
"""Takes a call, and what must run before each."""


class Peer(NamedTuple):
    function: Function
    overwrites: bool = False
    """It works in place, so each call needs fresh copies."""
    arranged: Callable[[list[Tensor]], list[Tensor]] = list
    """The inputs as it wants them, which is not timed."""


_LIGER: dict[str, tuple[str, str, tuple[Any, ...]]] = {
    "silu_mul": ("swiglu", "LigerSiLUMulFunction", ()),
    "softmax": ("softmax", "LigerSoftmaxFunction", ()),
    "rmsnorm": ("rms_norm", "LigerRMSNormFunction", (1e-6,)),
    "layernorm": ("layer_norm", "LigerLayerNormFunction", (1e-5,)),
    "rope": ("rope", "LigerRopeFunction", ()),
}


def peers_of(name: str, op: Op) -> dict[str, Peer]:
    if name in ("matmul", "bmm"):
        return {"cuBLAS": Peer(op.plain)}
    if name in ("flash_attention", "decode"):
        backends = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
        return {title: Peer(sdpa_kernel(backend)(op.plain)) for title, backend in backends.items()}
    # Afresh and for this one size, which is torch.compile at its best.
    torch.compiler.reset()
    source, arranged = (_rope_by_whole_tables, _with_whole_tables) if name == "rope" else (op.plain, list)
    compiled = torch.compile(lambda *inputs: source(*inputs), dynamic=False, fullgraph=True)
    peers = {"eager": Peer(op.plain), "compile": Peer(compiled, arranged=arranged)}
    if name in _LIGER and importlib.util.find_spec("liger_kernel"):
        peers["Liger"] = Peer(partial(_liger, name), overwrites=True, arranged=arranged)
    return peers


def _with_whole_tables(inputs: list[Tensor]) -> list[Tensor]:
    return [*inputs[:2], *(torch.cat((each, each), -1) for each in inputs[2:])]


def _rope_by_whole_tables(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    """As Hugging Face's models have it. torch.compile makes a faster kernel of this than of half tables."""
    return [x * cos + torch.cat((-x.chunk(2, -1)[1], x.chunk(2, -1)[0]), -1) * sin for x in (q, k)]


def _liger(name: str, *inputs: Tensor) -> Any:
    module, function, options = _LIGER[name]
    return getattr(importlib.import_module(f"liger_kernel.ops.{module}"), function).apply(*inputs, *options)


class Candidate:
    """One pass of one function. Each backward pass follows a forward pass of its own, as in training."""

    def __init__(self, peer: Peer, direction: Direction, inputs: list[Tensor], grads: list[Tensor]) -> None:
        self._peer, self._direction, self._given = peer, direction, (peer.arranged(inputs), grads)
        self.host_ns: list[int] = []

    def prepare(self) -> None:
        self._inputs, self._grads = (
            [each.clone() for each in part] if self._peer.overwrites else part for part in self._given
        )
        if self._direction == "backward":
            self._outputs = self._forward()

    def call(self) -> tuple[Tensor, ...]:
        start = time.perf_counter_ns()
        is_forward = self._direction == "forward"
        results = self._forward() if is_forward else gradients(self._outputs, self._inputs, self._grads)
        self.host_ns.append(time.perf_counter_ns() - start)
        return results

    def _forward(self) -> tuple[Tensor, ...]:
        return as_tuple(self._peer.function(*self._inputs))


def bench_case(name: str, size: Size, directions: Sequence[Direction], make: Maker, clock: Clock) -> Iterator[BenchRow]:
    op = OPS[name]
    torch.manual_seed(0)
    inputs = op.inputs(make, *size)
    peers = {OURS: Peer(op.set_up(*inputs) if op.set_up else op.ours), **peers_of(name, op)}
    grads = [torch.randn_like(each) for each in as_tuple(peers[OURS].function(*inputs))]
    for direction in directions:
        moved = _least_bytes(op, direction, inputs, grads)
        if not moved:
            continue
        candidates = {title: Candidate(peer, direction, inputs, grads) for title, peer in peers.items()}
        problems = _problems(candidates, 4 * ALLOWED_ERROR[make.dtype])
        samplers = {
            title: clock(each.call, each.prepare) for title, each in candidates.items() if title not in problems
        }
        times = take_turns(samplers)
        for title, sampler in list(samplers.items())[1:]:
            if getattr(sampler, "includes_host_time", False):
                problems[title] = "it synchronises with the GPU, so host overhead cannot be excluded"
        ours, *others = (
            Timing(title, problem=problems[title])
            if title in problems
            else Timing(
                title,
                median_of(times[title]),
                statistics.median(each.host_ns),
                None if title == OURS else speedup(times[OURS], times[title]),
            )
            for title, each in candidates.items()
        )
        flops = op.flops and round(op.flops(*size) * (1 if direction == "forward" else op.backward_flops_share))
        yield BenchRow(name, direction, "×".join(map(str, size)), flops, moved, ours, tuple(others))


def _least_bytes(op: Op, direction: Direction, inputs: list[Tensor], outputs: list[Tensor]) -> int:
    """The bytes that the pass must move, or 0 where there is no such pass."""
    if direction == "forward":
        return sum(each.nbytes for each in inputs + outputs)
    written = [each for place, each in enumerate(inputs) if each.requires_grad and place not in op.passed_on]
    reread = inputs if op.reread is None else [inputs[place] for place in op.reread]
    kept_bytes = outputs[0].numel() * op.kept_bits // 8
    return sum(each.nbytes for each in outputs + reread + written) + kept_bytes if written else 0


def _problems(candidates: dict[str, Candidate], allowed_error: float) -> dict[str, str]:
    """Why a peer cannot be timed. A speed-up over one that computes something else would mean nothing."""
    candidates[OURS].prepare()
    expected, problems = candidates[OURS].call(), {}
    for title, candidate in list(candidates.items())[1:]:
        try:
            with warnings.catch_warnings(action="ignore"):
                candidate.prepare()
                error = largest_error(candidate.call(), expected)
        except Exception as failure:
            problems[title] = (str(failure).strip() or type(failure).__name__).splitlines()[0][:160]
        else:
            if error > allowed_error:
                problems[title] = f"its results and ours differ by {error:.2g} of the largest value"
    return problems
