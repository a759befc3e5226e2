"""A small stand-in for PyTorch's caching allocator on two GPUs, and for the parts of torch through which it is read."""

import contextlib
import sys
import threading
import types
import weakref

GIB = 1 << 30


class OutOfMemoryError(RuntimeError):
    pass


class Tensor:
    is_cuda, requires_grad = True, False

    def __init__(self, size):
        self.size = size

    def numel(self):
        return self.size

    def element_size(self):
        return 1


class Allocator:
    """Allocates on GPU 0. `calls` lists what was asked of it, other than statistics."""

    def __init__(self, capacity=80 * GIB, backend="native"):
        self.capacity, self.backend = capacity, backend
        self.blocks, self.observers, self.queued, self.calls = {}, [], [], []
        self.peak = self.count = self.wasted = self.readings = self.with_stacks = 0
        self.enabled = self.context = self.thread = None

    @property
    def allocated(self):
        return sum(block["size"] for block in self.blocks.values())

    def tensor(self, size):
        while self.queued:
            self.queued.pop()()
        free = self.capacity - self.allocated - self.wasted
        if size > free:
            for observer in self.observers:
                observer(0, size, self.capacity, free)
            raise OutOfMemoryError
        frames, frame = [], sys._getframe(1) if self.context else None
        while frame:
            frames.append({"filename": frame.f_code.co_filename, "line": frame.f_lineno})
            frame = frame.f_back
        self.count += 1
        self.with_stacks += bool(frames)
        self.blocks[self.count] = {"size": size, "state": "active_allocated", "frames": frames}
        self.peak = max(self.peak, self.allocated)
        weakref.finalize(tensor := Tensor(size), self.blocks.pop, self.count)
        return tensor

    def _statistics(self, ordinal):
        self.readings += 1
        now, peak, wasted, count = (0,) * 4 if ordinal else (self.allocated, self.peak, self.wasted, self.count)
        return {
            "allocated_bytes": {"all": {"current": now, "peak": peak}},
            "reserved_bytes": {"all": {"current": now + wasted, "peak": peak + wasted}},
            "allocation": {"all": {"allocated": count}},
        }

    def _record(
        self, enabled="all", context="all", stacks="all", max_entries=sys.maxsize, global_record_annotations=False
    ):
        """As torch does, keeps a callback on the thread that enables the history."""
        assert self.thread in (None, threading.get_ident()), "Requested callback is not found"
        self.thread = threading.get_ident() if enabled else None
        self.calls.append(("record", enabled, context))
        self.enabled, self.context = enabled, enabled and context

    def _snapshot(self):
        self.calls.append(("snapshot",))
        assert not hasattr(sys.modules["torch"]._inductor, "codecache")
        return {"segments": [{"device": 0, "blocks": list(self.blocks.values())}]}

    def _memory_info(self, ordinal):
        self.calls.append(("cudaMemGetInfo", ordinal))
        return self.capacity - self.allocated - self.wasted, self.capacity + GIB

    def modules(self):
        """Returns what to put in sys.modules."""
        memory = types.SimpleNamespace(
            _record_memory_history_impl=self._record,
            _record_memory_history_legacy=self._record,
            _snapshot=self._snapshot,
            get_allocator_backend=lambda: self.backend,
        )
        cuda = types.SimpleNamespace(
            _lazy_call=self.queued.append,
            is_initialized=lambda: not self.queued,
            current_device=lambda: 0,
            is_current_stream_capturing=lambda: False,
            mem_get_info=self._memory_info,
            get_device_properties=lambda _: types.SimpleNamespace(total_memory=self.capacity + GIB),
        )
        native = types.SimpleNamespace(
            _cuda_memoryStats=self._statistics,
            _cuda_getDeviceCount=lambda: 2,
            _cuda_attach_out_of_memory_observer=self.observers.append,
            DisableTorchFunction=contextlib.nullcontext,
        )
        torch = types.SimpleNamespace(_C=native, cuda=cuda, Tensor=Tensor, __file__="/site-packages/torch/__init__.py")
        return {"torch": torch, "torch._C": native, "torch.cuda": cuda, "torch.cuda.memory": memory}
