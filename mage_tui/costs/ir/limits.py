"""The two ways in which counting gives up, and how it says why."""

from collections.abc import Callable, Iterable
from time import process_time


class Uncountable(Exception):
    """The cost is unknown. The message is a sentence for the user."""


class TooLarge(Exception):
    """One part would take too much time or memory, so a bound stands in for it."""


class Budget:
    """CPU time. The last fifth is kept for putting the bounds together."""

    def __init__(self, seconds: float) -> None:
        start = process_time()
        self._last_large_step = start + 0.8 * seconds
        self._end = start + seconds

    def afford(self, seconds: float = 0.0) -> None:
        if process_time() + seconds > self._last_large_step:
            raise TooLarge

    def pace(self, total: int) -> Callable[[int], None]:
        """To be told of progress. It gives up as soon as the rest is seen not to fit, which leaves time for others."""
        start, done = process_time(), 0

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            spent = process_time() - start
            if done < total:
                self.afford(spent * (total - done) / done if spent > 0.02 else 0.0)

        return advance

    def check(self) -> None:
        if process_time() > self._end:
            raise Uncountable("Counting it took longer than the time allowed.")


def listed(causes: Iterable[str]) -> str:
    """Completes "depends on …"."""
    ordered = sorted(set(causes))
    return " and on ".join(ordered[:2]) + (", among others" if len(ordered) > 2 else "")
