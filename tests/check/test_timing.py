import random
from collections import Counter

import pytest

from mage_tui.check.timing.rounds import Plan, median_of, order_of_round, speedup, take_turns


@pytest.mark.parametrize(("count", "ranks"), [(6, (1, 6)), (10, (2, 9)), (20, (6, 15)), (100, (40, 61))])
def test_the_interval_has_the_ranks_of_the_sign_test(count, ranks):
    assert median_of(range(count, 0, -1)) == ((count + 1) / 2, *ranks)


def test_too_few_samples_give_no_interval():
    with pytest.raises(ValueError, match="too few"):
        median_of([1, 2, 3, 4, 5])


def test_the_interval_holds_the_median_of_a_long_tail_as_often_as_it_says():
    draw = random.Random(0)
    intervals = [median_of([draw.lognormvariate(0, 2) for _ in range(20)]) for _ in range(2000)]
    assert 0.945 < sum(each.low <= 1 <= each.high for each in intervals) / 2000 < 0.975


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_each_contender_takes_each_place_equally_often(count):
    names = list("abcd"[:count])
    places = Counter(each for number in range(2 * count) for each in enumerate(order_of_round(names, number)))
    assert set(places.values()) == {2}
    assert len(places) == count**2


def test_a_drifting_clock_and_a_slow_first_call_leave_the_ratio_alone():
    made = []

    def sampler(name, cost_ns):
        def sample(count):
            made.extend([name] * count)
            first = made.count(name) == count
            return [cost_ns * (1 + len(made) / 500) * (100 if first and not at else 1) for at in range(count)]

        return sample

    times = take_turns({"old": sampler("old", 1050), "new": sampler("new", 1000)})
    gain = speedup(times["new"], times["old"])
    assert 1 < gain.low < 1.05 < gain.high < 1.07
    assert median_of(times["new"]).high > median_of(times["old"]).low


def test_slow_calls_get_fewer_to_a_turn():
    asked = []
    take_turns({"slow": lambda count: asked.append(count) or [4e5] * count}, Plan(rounds=2))
    assert asked == [3, 2, 2]
