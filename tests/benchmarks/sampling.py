"""What sampling costs the program. On a GPU: `python tests/benchmarks/sampling.py [WORK...]`.

One process may be a few per cent slower than the next for its whole life, so each is compared with itself: armed and
untouched, attached and sampled, left again, and recorded in full. A turn is one stretch of work, and its figure is a
mean, so that the windows count. Bare processes work between the turns, and show how far the machine drifts. Where
the target is a share of a peer's cost, each of them then starts a peer.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from overhead import PEERS, PROGRAM, ask, verdict

from mage_tui.api.attach import DEFAULT_BUDGET, Attachment, Options, arming_variables
from mage_tui.api.sessions import open_session

MOST_ADDED = {"triton": None, "aten": None, "graph": 12, "step": 0.3, "eager": 8, "static": 8}
"""In per cent, where the target is not the peer's."""
OF_THE_PEER, SHARES_WORK, SHARES_S, SHORT_S = 0.35, "eager", 30, 1.5


def start(work, folder, variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return subprocess.Popen([sys.executable, PROGRAM, folder, work], env=os.environ | variables, **pipes)


def attached(process, work, seconds, path, budget):
    """Returns the mean µs, and each kernel's share. The first turn holds what attaching costs once."""
    attachment = Attachment(process.pid, output=path, options=Options(budget=budget))
    try:
        ask(process, f"{work} {SHORT_S}")
        mean_us = ask(process, f"{work} {seconds}")
    finally:
        attachment.leave()
    with open_session(path) as session:
        return mean_us, {row.full_name: row.share for row in session.snapshot().rows}


def measure(work, options, process, *bare):
    def turn(chosen, seconds=SHORT_S):
        ask(chosen, work)
        return ask(chosen, f"{work} {seconds}")

    folder, early = options.folder, [turn(each, SHORT_S / 3) for each in bare]
    before = turn(process)
    seconds = SHARES_S if work == SHARES_WORK else options.seconds
    sampled, estimates = attached(process, work, seconds, folder / f"{work}-sampled.mage", DEFAULT_BUDGET)
    left = turn(process)
    late = [turn(each, SHORT_S / 3) for each in bare]
    full, shares = attached(process, work, SHORT_S, folder / f"{work}-full.mage", None)
    added = {"sampled": sampled, "left again": left, "in full": full}
    figures = ", ".join(f"{way} {us - before:+.2f} ({us / before - 1:+.1%})" for way, us in added.items())
    print(f"     {work}: {before:.2f} µs armed; {figures}; the bare one {early[0]:.2f}, then {late[0]:.2f}")
    if MOST_ADDED[work] is None:
        peers = {}
        for peer, other, bare_us in zip(PEERS, bare, late, strict=True):
            print("start", peer, file=other.stdin)
            peers[peer] = turn(other, SHORT_S / 3) - bare_us
        print("    ", ", ".join(f"{peer} {us:+.2f}" for peer, us in peers.items()))
        met = [verdict("sampled, over the cheaper peer", (sampled - before) / min(peers.values()), OF_THE_PEER, "×")]
    else:
        met = [verdict("sampled", 100 * (sampled / before - 1), MOST_ADDED[work], "%")]
    if work == SHARES_WORK:
        error = max(abs(estimates.get(name, 0) - share) for name, share in list(shares.items())[:10])
        met.append(verdict("worst error in the top ten shares", 100 * error, 1, " points"))
    return all(met)


def main(scratch):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=list(MOST_ADDED))
    parser.add_argument("--seconds", type=float, default=20, help="of sampling")
    parser.add_argument("--folder", type=Path, default=Path(scratch), help="for the sessions")
    options = parser.parse_args()
    groups = {}
    for work in options.works:
        environments = [arming_variables(), *[{}] * (1 if MOST_ADDED[work] else len(PEERS))]
        groups[work] = [start(work, scratch, each) for each in environments]
    if any(process.stdout.readline() != "ready\n" for group in groups.values() for process in group):
        sys.exit("A process did not start.")
    met = []
    for work, group in groups.items():
        met.append(measure(work, options, *group))
        for process in group:
            process.communicate()
    return all(met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if main(folder) else 1)
