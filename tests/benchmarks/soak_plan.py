"""Draws one run of soak.py from its seed: a mode, a job, and what befalls it before each of its stages."""

import random
from dataclasses import dataclass
from signal import SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGUSR1, Signals

STAGES = 3
TRITON_SHARE = 0.06
"""Only Triton's kernels start a cost worker, and importing it takes seconds."""
CATCHABLE = (SIGINT, SIGTERM, SIGHUP, SIGUSR1)
SUPERVISORS = ("waiter", "supervisor", "waiter and supervisor", "anchor")
ROUTES = {
    "--no-tui": ("job", "group", "each process", "mage-tui", "mage-tui and job", "job and mage-tui", "by name"),
    "--detach": ("job", "group", "each process", "by name"),
    "on screen": ("job", "group", "each process", "mage-tui and job", "by name"),
}
"""How a signal that is meant for the job may be sent."""


@dataclass(frozen=True)
class Fault:
    kind: str
    """`signal` is meant for the job. The others are `hit`, a signal for a helper, `full disk` and `lost terminal`."""
    target: str = ""
    number: Signals | None = None
    delay_s: float = 0
    """After the stage has begun. What is meant for the job comes while it waits, so that its output has one order."""

    def __str__(self):
        return f"{self.number.name} to {self.target}" if self.number else self.kind


@dataclass(frozen=True)
class Plan:
    mode: str
    arguments: tuple[str, ...]
    faults: tuple[Fault, ...]
    """One for each stage."""
    locale: str
    """Empty as under cron or in a container."""

    def __str__(self):
        return f"{self.mode}, job {' '.join(self.arguments)}: {'; '.join(map(str, self.faults))}"

    @property
    def leads_terminal(self):
        """Not where mage-tui is killed on the job's terminal: the kernel would hang that up, as at a logout."""
        is_killed = any((each.target, each.number) == ("mage-tui", SIGKILL) for each in self.faults)
        return self.mode != "--no-tui" or not is_killed

    def is_for_job(self, fault):
        """Under --no-tui the terminal is the job's own."""
        return fault.kind == "signal" or (fault.kind == "lost terminal" and self.mode == "--no-tui")


def draw(seed, number):
    chance = random.Random(f"{seed}/{number}")
    mode, has_triton = chance.choice(list(ROUTES)), chance.random() < TRITON_SHARE
    arguments = [str(STAGES), str(chance.choice((0, 0, 1, 7))), *["triton"] * has_triton]
    arguments += ["stdin"] * (mode != "on screen" and chance.random() < 0.5)
    arguments += [each.name for each in CATCHABLE if chance.random() < 0.7]
    faults = []
    while len(faults) < STAGES:
        fault = _fault(chance, mode, has_triton and bool(faults))
        if _may_follow(fault, faults, mode):
            faults.append(fault)
    return Plan(mode, tuple(arguments), tuple(faults), chance.choice(("", *["C.UTF-8"] * 9)))


def _fault(chance, mode, has_cost_worker):
    kind = chance.choices(("signal", "hit", "full disk", "lost terminal"), (4, 7, 1, 1))[0]
    delay_s = chance.uniform(0, 0.03)
    if kind == "signal":
        route = chance.choice(ROUTES[mode])
        return Fault(kind, route, chance.choice((*CATCHABLE, *[SIGKILL] * (route == "job"))))
    if kind != "hit":
        return Fault(kind, delay_s=delay_s)
    helpers = ["recorder", "recorder", "mage-tui", "any other", *["cost worker"] * 8 * has_cost_worker]
    target = chance.choice([*helpers, *(["witness"] if mode == "--no-tui" else SUPERVISORS)])
    numbers = [SIGKILL, SIGKILL, SIGSTOP, SIGSTOP, chance.choice(CATCHABLE)]
    if target == "anchor":
        # The kernel hangs a terminal up when its leader ends.
        numbers = numbers[2:]
    elif target == "waiter and supervisor":
        numbers = [SIGKILL]
    elif mode == "--no-tui" and target in ("mage-tui", "witness"):
        # Any other signal to these is taken to be meant for the job.
        numbers = numbers[:-1]
    return Fault(kind, target, chance.choice(numbers), delay_s)


def _may_follow(fault, earlier, mode):
    hit = {each.target for each in earlier if each.kind == "hit"}
    has_lost_terminal = any(each.kind == "lost terminal" for each in earlier)
    if (mode, fault.kind, fault.target, fault.number) == ("--no-tui", "hit", "mage-tui", SIGKILL):
        # Only a terminal's leader hears of its loss, and a leader must not be killed.
        return not has_lost_terminal
    if fault.kind == "hit":
        # The supervisor's processes stand in for each other, so one must be left in working order.
        return not (fault.target in SUPERVISORS and hit.intersection(SUPERVISORS))
    needs_forwarding = fault.target == "mage-tui" or (fault.kind == "lost terminal" and mode == "--no-tui")
    is_repeated = fault.kind == "lost terminal" and has_lost_terminal
    return not (is_repeated or (needs_forwarding and "mage-tui" in hit))
