import random

import pytest

from mage_tui.analysis.findings.memory import memory_findings
from mage_tui.analysis.memory import memory_of
from mage_tui.records.memory import Holder, MemorySample, MemorySnapshot
from mage_tui.snapshot import memory_words

GIB = 1 << 30


def samples_of(gibs, pid=1):
    sizes = [int(each * GIB) for each in gibs]
    return [
        MemorySample(step, 0, size, size, max(sizes[:step]), max(sizes[:step]), 80 * GIB, step, pid=pid)
        for step, size in enumerate(sizes, 1)
    ]


def growth(gibs):
    found = memory_of(samples_of(gibs), []).growth_bytes_per_step
    return found and found / GIB


@pytest.mark.parametrize(
    "gibs",
    [
        [4, 12, *[12] * 30],
        [12] * 15 + [20] * 15,
        [12] * 8 + [14] * 8 + [16] * 14,
        [10 + step % 25 for step in range(99)],
        [10 + min(step, 50) for step in range(60)],
        [10 + step / 2**21 for step in range(100)],
    ],
    ids=["warm-up", "one jump", "two jumps", "emptied each epoch", "a buffer that filled", "a list of losses"],
)
def test_what_is_not_growth(gibs):
    assert growth(gibs) == 0


def test_varying_lengths_are_never_growth():
    for seed in range(40):
        chance = random.Random(seed)
        gibs = [12 + 4 * chance.random() for _ in range(60)]
        assert {growth(gibs[:count]) for count in range(10, 60)} == {0}


def test_what_is_growth():
    chance = random.Random(0)
    assert growth(range(9)) is None
    assert growth([4, *range(12, 21)]) == 1
    assert growth([10 + step / 4 + 20 * (step > 17) for step in range(40)]) == 0.25
    assert growth([10] * 200 + [10 + step for step in range(20)]) == 1
    assert growth([10 + step // 5 for step in range(100)]) == pytest.approx(0.2, rel=0.05)
    assert growth([10 + step / 10 + 2 * chance.random() for step in range(200)]) == pytest.approx(0.1, rel=0.1)


def test_growth_that_would_take_weeks_is_shown_without_a_warning():
    memory = memory_of(samples_of([10 + step / 8192 for step in range(500)]), [])
    assert memory_words.growth_text(memory) == "+128 KiB per step, full in 572,941 steps"
    assert (memory_words.warnings(memory), list(memory_findings(memory))) == ((), [])
    assert [len(memory.samples), memory.samples[0].step, memory.samples[-1].step] == [240, 1, 500]


def test_the_process_that_failed_is_shown_before_a_fuller_one():
    samples = samples_of([70] * 3) + samples_of([30] * 3, pid=2)
    assert memory_of([], []) is None
    assert memory_words.peak_text(memory_of(samples, [])) == "70.0 GiB of 80.0 GiB"
    holders = (
        Holder(12 * GIB, 3),
        Holder(10 * GIB, 1, "/lib/mlp.py", 7, "/job/train.py", 41),
        Holder(8 * GIB, 2, "/lib/norm.py", 9, "/job/train.py", 41),
    )
    error = MemorySnapshot(3, 0, "out of memory", 30 * GIB, 31 * GIB, holders, 60 * GIB, 49 * GIB, pid=2)
    memory = memory_of(samples, [error])
    assert memory_words.warnings(memory) == (
        "Out of memory: 60.0 GiB was requested, with 30.0 GiB of 80.0 GiB allocated.",
        "It was not fragmentation: only 1.00 GiB was reserved and unused.",
        "Held: 18.0 GiB from train.py:41 (mlp.py:7); 12.0 GiB from no recorded line.",
    )
    assert [(each.rule, each.line) for each in memory_findings(memory)] == [("out-of-memory", "train.py:41")]


@pytest.mark.parametrize(("gibs", "is_fragmentation"), [([77] * 20, True), (range(58, 78), False)])
def test_what_a_leak_would_soon_have_filled_is_no_fragmentation(gibs, is_fragmentation):
    error = MemorySnapshot(30, 0, "out of memory", 77 * GIB, 79 * GIB, (), GIB, 0, pid=1)
    assert memory_of(samples_of(gibs), [error]).out_of_memory.is_fragmentation == is_fragmentation
