import sys
from types import SimpleNamespace

import pytest
from driving import TESTS

from mage_tui.api import library
from mage_tui.bench.bench_inputs import current_gpu
from mage_tui.errors import MageError


@pytest.mark.parametrize(("uuid", "is_busy"), [("pretend-0", True), ("pretend-1", False), ("unknown", False)])
def test_bench_warns_only_if_its_own_gpu_is_busy(monkeypatch, uuid, is_busy):
    facts = SimpleNamespace(name="NVIDIA H100 80GB HBM3", uuid=uuid, multi_processor_count=132)
    monkeypatch.syspath_prepend(TESTS / "standin/pretend_gpu")
    monkeypatch.setitem(sys.modules, "pynvml", None)
    monkeypatch.delitem(sys.modules, "pynvml")
    monkeypatch.setitem(
        sys.modules, "torch", SimpleNamespace(cuda=SimpleNamespace(get_device_properties=lambda: facts))
    )
    monkeypatch.setattr("mage_tui.devices.choosing_gpu.LOOK_S", 0)
    device, notes = current_gpu()
    assert (device.name, device.sm_count) == (facts.name, 132)
    assert ["97% busy" in each for each in notes] == [True] * is_busy


def test_an_unknown_dtype_is_bad_input():
    with pytest.raises(MageError, match="bf16, fp16, fp32"):
        library.bench(dtype="float16")
