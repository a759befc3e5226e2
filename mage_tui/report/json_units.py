"""Numbers as the JSON report has them."""

import math

Fields = dict[str, object]


def microseconds(ns: float | None) -> float | None:
    return None if ns is None or not math.isfinite(ns) else round(ns / 1000, 4)


def amount(value: float | None) -> float | None:
    # A program may declare any number as a kernel's cost, and JSON has no infinity.
    if value is None or not math.isfinite(value):
        return None
    return int(value) if value == int(value) and abs(value) < 2**53 else value
