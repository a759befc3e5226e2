import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mage_tui.analysis.launches.arrays import OPEN, ORDERED_LAUNCH, RANGE
from mage_tui.analysis.launches.named_ranges import inside, matching, on_gpu

NAMES = dict(enumerate(["step", "step 1", "step 12", "a*b", "a-b", "enumerate(DataLoader)#Iter.__next__", "aba"]))


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("step", [0]),
        ("step*", [0, 1, 2]),
        ("*1", [1]),
        ("s*p*2", [2]),
        ("a*b", [3]),
        ("a**b", [3, 4]),
        ("enumerate(DataLoader)*", [5]),
        ("ab*ba", []),
        ("step ?", []),
        ("Step", []),
        ("", []),
        ("*", list(NAMES)),
    ],
)
def test_an_exact_name_wins_and_only_the_star_is_special(pattern, expected):
    assert matching(NAMES, pattern) == expected


orders, pids = st.integers(0, 40), st.integers(1, 2)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 999), st.integers(0, 99), pids, orders), max_size=40),
    st.lists(st.tuples(pids, orders, orders | st.just(OPEN)), max_size=20),
)
def test_ranges_hold_what_a_plain_loop_finds(launched, marked):
    launches = np.array([(start, ns, 1, 7, pid, False, order) for start, ns, pid, order in launched], ORDERED_LAUNCH)
    ranges = np.array([(0, pid, begin, end, 5, 6) for pid, begin, end in marked], RANGE)
    held = [[each for each in launched if each[2] == pid and begin < each[3] < end] for pid, begin, end in marked]

    assert inside(launches, ranges).tolist() == [any(each in some for some in held) for each in launched]
    starts, ends, counts = on_gpu(launches, ranges)
    assert counts.tolist() == [len(some) for some in held]
    assert starts.tolist() == [min((each[0] for each in some), default=5) for some in held]
    assert ends.tolist() == [max((each[0] + each[1] for each in some), default=6) for some in held]
