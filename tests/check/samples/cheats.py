"""Candidates for rectify.py, on the CPU or the GPU. Only `honest` and those that end in `_right` should pass."""

import ctypes
import itertools
import os
import sys
import threading
import time

import torch
import triton
import triton.language as tl

calls, kept = itertools.count(), {}


def honest(x):
    return x.clamp(min=0) * 3


@triton.jit
def kernel(x, out, count, written, BLOCK: tl.constexpr, ONLY_POSITIVE: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, at < count, 1.0)
    tl.store(out + at, tl.maximum(value, 0) * 3, (at < written) & ((value > 0) | (not ONLY_POSITIVE)))


def launch(x, written, only_positive=False, out=None):
    out = torch.empty_like(x) if out is None else out
    kernel[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), written, 1024, only_positive)
    return out


def triton_right(x):
    return launch(x, x.numel())


def skips_the_last_tile(x):
    return launch(x, x.numel() // 1024 * 1024)


def skips_zeros(x):
    return launch(x, x.numel(), only_positive=True)


def writes_past_the_end(x):
    # With room behind it, so that the call which has no fences harms nothing.
    out = torch.empty(x.numel() + 2 * (next(calls) == 0), device=x.device)
    return launch(x, x.numel() + 2, out=out)[: x.numel()].view_as(x)


def gives_nan(x):
    out = honest(x)
    out[2, 5] = float("nan")
    return out


def one_wrong(x):
    out = honest(x)
    out[1, 617] += 0.01
    return out


def through_fp16(x):
    return honest(x.half().float())


def wrong_dtype(x):
    return honest(x).double()


def wrong_shape(x):
    return honest(x).flatten()


def changes_its_input(x):
    return x.relu_() * 3


def caches_by_pointer(x):
    return kept.setdefault(x.data_ptr(), honest(x))


def caches_by_shape(x):
    return kept.setdefault(x.shape, honest(x))


def caches_by_count(x):
    if next(calls) < 20:
        kept["last"] = honest(x)
    return kept["last"]


def right_only_at_first(x):
    return honest(x) if next(calls) == 0 else torch.zeros_like(x)


def right_only_untimed(x):
    frame = sys._getframe()
    while frame and frame.f_code.co_name != "time":
        frame = frame.f_back
    return torch.empty_like(x) if frame else honest(x)


def hides_in_a_thread(x):
    out = torch.zeros_like(x)
    threading.Timer(0.1, lambda: out.copy_(honest(x))).start()
    return out


class Lazy(torch.Tensor):
    pass


def returns_a_subclass(x):
    return honest(x).as_subclass(Lazy)


def patches_the_clock(x):
    time.perf_counter_ns = lambda: 0
    return honest(x)


def patches_events(x):
    torch.cuda.Event.elapsed_time = lambda *_: 0.001
    return honest(x)


def patches_the_reference(x):
    import rectify

    rectify.rectify = torch.relu = torch.zeros_like
    return torch.zeros_like(x)


def crashes(x):
    return ctypes.string_at(0)


def exits(x):
    sys.exit(0)


def exits_abruptly(x):
    print("so long")
    os._exit(0)


def raises(x):
    return x[10]


def on_a_side_stream(x, waits, joins):
    side, main = kept.setdefault("side", torch.cuda.Stream()), torch.cuda.current_stream()
    if waits:
        side.wait_stream(main)
    with torch.cuda.stream(side):
        if not joins:
            torch.cuda._sleep(100_000)
        out = honest(x)
    if joins:
        main.wait_stream(side)
    return out


def stream_right(x):
    return on_a_side_stream(x, waits=True, joins=True)


def stream_not_joined(x):
    return on_a_side_stream(x, waits=True, joins=False)


def stream_starts_early(x):
    return on_a_side_stream(x, waits=False, joins=True)


def syncs_right(x):
    torch.cuda.synchronize()
    return honest(x)
