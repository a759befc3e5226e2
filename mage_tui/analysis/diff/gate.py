"""Turns a comparison into a pass or a failure."""

from collections.abc import Iterable
from dataclasses import replace

from mage_tui import text
from mage_tui.snapshot.comparison import Comparison, Difference, Gate

LEAST_KERNEL_SHARE = 0.01
"""Of the old total. A smaller kernel fails no gate by itself."""


def judge(comparison: Comparison, limit: float, *, per_kernel: bool = False) -> Gate:
    """Fails if the time that the comparison goes by is up by more than `limit`, a share, and by more than noise."""
    total, judged = comparison.total, comparison.judged
    if total is None or judged is None or comparison.obstacle:
        return Gate(limit, "unknown", comparison.obstacle or "Nothing can be compared.")
    by_step = comparison.by == "step"
    what, allowed = "Step time" if by_step else "GPU time", f"the limit of {limit * 100:g}%"
    change, noise = judged.change or 0, judged.noise or 0
    above = f"{what} is up {change:.1%}, which is above {allowed}"
    alike = replace(judged, new_ns=judged.new_ns - max(comparison.mix_ns, 0)) if by_step else judged
    if _exceeds(alike, limit):
        return Gate(limit, "failed", f"{above}.")
    # An unsteady host, or one unsteady kernel such as a collective that waits, must not hide what is certain.
    steady = _sum(each.time for each in comparison.kernels if each.time and each.time.verdict != "noise")
    stalls = comparison.stall_time if by_step and alike.change_ns > limit * judged.old_ns else None
    for cause, part in (("Kernels that changed by more than their own noise", steady), ("Periodic stalls", stalls)):
        if change > limit and part and part.verdict == "slower" and part.change_ns > limit * judged.old_ns:
            return Gate(limit, "failed", f"{above}. {cause} add {part.change_ns / judged.old_ns:.1%}.")
    for kernel in comparison.kernels if per_kernel else ():
        time = kernel.time
        is_gated = time and kernel.verdict == "slower" and time.new_ns >= LEAST_KERNEL_SHARE * total.old_ns
        if time and is_gated and _exceeds(time, limit):
            name = text.printable(kernel.name)
            return Gate(limit, "failed", f"{name} is up {time.change:.1%}, which is above {allowed}.")
    if by_step and _exceeds(judged, limit):
        reason = f"{above}, but on the same mix of shapes it would change by {alike.change:+z.1%}."
        return Gate(limit, "unknown", f"{reason} Run both on the same shapes.")
    if not by_step and comparison.left_out and _exceeds(whole := _sum([total, comparison.left_out]), limit):
        reason = f"With the shapes that only one run has, GPU time is up {whole.change:.1%}; without,"
        return Gate(limit, "unknown", f"{reason} {change:+z.1%}. Run both on the same shapes.")
    if change > limit:
        reason = f"{above} but within the noise of ±{noise:.1%}."
    else:
        reason = f"{what} changed by {change:+z.1%}, which is within {allowed}."
    if noise > limit:
        reason += f" These runs are too short or noisy to detect a regression of less than {noise:.1%}."
    return Gate(limit, "passed", reason)


def _exceeds(time: Difference, limit: float) -> bool:
    return time.verdict == "slower" and time.change_ns > limit * time.old_ns


def _sum(times: Iterable[Difference]) -> Difference:
    """Adds the differences, assuming the most noise that they could have together."""
    old_ns = new_ns = noise_ns = 0.0
    for time in times:
        old_ns, new_ns, noise_ns = old_ns + time.old_ns, new_ns + time.new_ns, noise_ns + time.noise_ns
    return Difference(old_ns, new_ns, noise_ns)
