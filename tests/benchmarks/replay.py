"""Times a replay of 10 million launches: its first frame, a frame of playing, and seeks."""

import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

from opening import LAUNCHES, write_large_session

from mage_tui.store.read.replay_source import Replay

ROWS_ON_SCREEN = 40


def frame(replay, moment_ns):
    """The time that it takes to get there, and the longest for which the screen has nothing new meanwhile."""
    reads, reached_ns = [], -1
    while reached_ns < moment_ns:
        began = time.process_time()
        reached_ns = replay.move_to(moment_ns).moment_ns
        assert all(row.median_ns or not row.calls for row in replay.snapshot().rows[:ROWS_ON_SCREEN])
        reads.append(time.process_time() - began)
    return sum(reads), max(reads)


def main():
    with tempfile.TemporaryDirectory() as folder:
        write_large_session(path := Path(folder) / "large.mage")
        began, peak_before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        with Replay(path) as replay:
            end_ns = replay.reel.end_ns
            frame(replay, 10**8)
            results = [("first frame", time.process_time() - began, 0.3)]
            whole_s, longest_s = frame(replay, end_ns * 95 // 100)
            results += [("first seek to 95%", whole_s, 5), ("  its longest read", longest_s, 0.5)]
            seeks = [frame(replay, end_ns * share // 100)[0] for share in (90, 10, 70, 30, 50)]
            results.append(("any later seek", max(seeks), 0.5))
            for speed, target_s in ((1, 0.05), (100, 0.25)):
                frames = [frame(replay, end_ns // 2 + step * speed * 250_000_000)[0] for step in range(1, 11)]
                results.append((f"a frame at {speed}×", statistics.median(frames), target_s))
        grown_mb = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak_before) / 1000
    print(f"{LAUNCHES:,} launches in {end_ns / 1e9:.0f} s. The peak of memory grew by {grown_mb:.0f} MB.")
    for what, took_s, target_s in results:
        print(f"{what:<22}{took_s:.3f} s of CPU   <= {target_s} s  {'' if took_s <= target_s else 'MISSED'}")
    return 0 if all(took_s <= target_s for _, took_s, target_s in results) else 1


if __name__ == "__main__":
    sys.exit(main())
