import itertools

import pytest

from mage_tui.check.timing.rounds import detect_caching

FAST, SLOW = 5e4, 2e6
# Times of a call on known values, on new ones, and on those again.
CACHED = (FAST, SLOW, FAST)
STALLED_BEFORE, STALLED_AFTER = (SLOW, SLOW, FAST), (FAST, SLOW, SLOW)
EVEN = (SLOW, SLOW, SLOW)


def judge(rounds):
    """The failure, and the seed of the new values in each round that was asked for."""
    seeds = []

    def time_calls(asked):
        before, first, second = rounds[len(seeds)]
        seeds.append(asked[2])
        return [before, before, first, before, second]

    return detect_caching("cuda", itertools.count(), time_calls), seeds


def test_a_few_stalls_do_not_hide_a_cache():
    failure, seeds = judge([STALLED_AFTER, *[CACHED] * 5, STALLED_BEFORE, *[CACHED] * 4, STALLED_AFTER, CACHED])
    assert failure.cause == "cached"
    assert len(set(seeds)) == 13


@pytest.mark.parametrize(
    "rounds",
    [
        pytest.param([EVEN], id="as fast on any values"),
        pytest.param([STALLED_AFTER] * 4, id="slower on the new values every time"),
        pytest.param([*[CACHED] * 9, EVEN], id="nine unlucky rounds"),
    ],
)
def test_honest_code_passes_as_soon_as_that_is_plain(rounds):
    failure, seeds = judge(rounds)
    assert failure is None
    assert len(seeds) == len(rounds)
