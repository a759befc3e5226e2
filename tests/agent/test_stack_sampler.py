"""What sampling a thread's stack must leave as it was."""

import gc
import sys
import threading
import time
import tracemalloc
import weakref
from types import SimpleNamespace

import pytest

from mage_tui.agent.sampler import Sampler


@pytest.fixture
def sample():
    sampler = Sampler(SimpleNamespace(send_event=lambda *_, **__: None, generation=1, main_thread=None), None)
    return lambda: sampler._place_of(None, 0, is_collecting=False)


def test_sampled_code_is_not_kept(sample):
    code = compile("sample()", "made.py", "eval")
    eval(code, {"sample": sample})
    reference = weakref.ref(code)
    del code
    assert reference() is None


def test_deep_stacks_are_not_kept(sample):
    def descend(depth):
        return descend(depth - 1) if depth else sample()

    tracemalloc.start()
    try:
        for depth in range(100, 300):
            descend(depth)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 200 * 1000
    finally:
        tracemalloc.stop()


def test_variables_die_with_their_frame_and_the_collector_stays_as_it_is_set(sample):
    def keep_sampling():
        while time.monotonic() < deadline:
            sample()

    def make():
        variable = set()
        return weakref.ref(variable)

    interval, deadline = sys.getswitchinterval(), time.monotonic() + 0.5
    thread = threading.Thread(target=keep_sampling)
    sys.setswitchinterval(1e-6)
    thread.start()
    try:
        while thread.is_alive():
            for switch, is_enabled in ((gc.disable, False), (gc.enable, True)):
                switch()
                assert (make()(), gc.isenabled()) == (None, is_enabled)
    finally:
        gc.enable()
        sys.setswitchinterval(interval)
        thread.join()
