from dataclasses import replace

from ui.fakes import FakeView, gpu

from mage_tui.records import Device, GpuProcess, GpuSample
from mage_tui.snapshot import Gpu

BUSY_THEN_IDLE = replace(
    gpu(),
    samples=(
        GpuSample(0, 0.9, 2**30, 610.0, 700.0, 71, throttle_reasons=("power cap",)),
        GpuSample(10**9, 0.0, 0, 80.0, 700.0, 45, throttle_reasons=()),
    ),
)


async def test_live_shows_the_latest_and_ended_shows_the_peak(start):
    view = FakeView(gpus=(BUSY_THEN_IDLE,))
    async with start(view) as user:
        await user.sees("util      0%", "80 W / 700 W", "45 °C", "throttle  none")
        assert "maximums" not in user.screen
        view.end()
        await user.sees("maximums", "util      90%", "610 W / 700 W", "71 °C", "power cap (at times)")


async def test_missing_fields_are_dashes(start):
    async with start(FakeView(gpus=(Gpu(Device(), None, (GpuSample(0),)),)), size=(200, 55)) as user:
        labels = ("util", "memory", "power", "temp", "SM clock", "SM active", "tensor", "DRAM", "throttle", "others")
        await user.sees(*(f"{label:<10}- " for label in labels))


async def test_lists_other_processes_but_not_ours(start):
    processes = (GpuProcess(1, "ours", 1, True), GpuProcess(2, "theirs", 2**30, False), GpuProcess(3, None, None, None))
    async with start(FakeView(gpus=(gpu(processes=processes),))) as user:
        await user.sees("theirs pid 2, 1.00 GiB", "pid 3, - (may be this program)")
        assert "ours" not in user.screen


async def test_moves_between_cards(start):
    async with start(FakeView(gpus=tuple(gpu(at, temperature_c=50 + at) for at in range(8)))) as user:
        await user.sees("GPU 1/8", "temp      50 °C")
        await user.press("2", "G")
        await user.sees("GPU 8/8", "temp      57 °C")
        await user.click("6: H100")
        await user.sees("temp      56 °C")


async def test_says_why_there_is_no_card(start):
    async with start(FakeView(gpus=(), gpu_note="No NVIDIA driver was found.")) as user:
        await user.sees("loading shards")
        await user.press("2")
        await user.sees("No NVIDIA driver was found.")
