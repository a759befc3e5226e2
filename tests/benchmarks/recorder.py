"""Feeds the real recorder over its socket, paced by the clock, and measures its speed, memory and file.

The recorder and its cost worker share one core, and both count towards the CPU time and the memory.
"""

import os
import resource
import select
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from traffic import COLLECTOR_OUTBOX, Rank, Workload

from mage_tui.launch.recording import Recording
from mage_tui.snapshot import Query
from mage_tui.store.read.reader import SessionReader

RATE = 525_000
FLUSH_PERIOD_S = 0.1


class Result(NamedTuple):
    launches: int
    per_s: float
    missing: int
    unjoined: int
    cpu_s_a_million: float
    recorder_mb: float
    worker_mb: float
    bytes_a_launch: float
    outbox_share: float


def children(pid):
    return [int(each) for path in Path(f"/proc/{pid}/task").glob("*/children") for each in path.read_text().split()]


def peak_mb(pid):
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return 0


def children_cpu_s():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def send_until(outboxes, deadline):
    while waiting := {outbox.socket: outbox for outbox in outboxes if outbox.size}:
        if (left := deadline - time.monotonic()) <= 0:
            return
        for writable in select.select([], list(waiting), [], left)[1]:
            waiting[writable].send()


def measure(workload, folder, rank_count, seconds):
    cores, cpu_before = os.sched_getaffinity(0), children_cpu_s()
    os.sched_setaffinity(0, {max(cores)})
    recording = Recording("benchmark", name=None, output=folder / f"{rank_count}-{seconds}.mage", force=False, notes=())
    os.sched_setaffinity(0, cores - {max(cores)} or cores)
    (pid,) = children(os.getpid())
    recording.program_started(os.getpid())
    recording.wait_until_published()
    ranks = [Rank(workload, recording.folder.socket, number) for number in range(rank_count)]
    outboxes = [outbox for rank in ranks for outbox in (rank.agent, rank.collector)]
    began, worker_mb = time.monotonic(), 0
    for flush in range(1, round(seconds / FLUSH_PERIOD_S) + 1):
        send_until(outboxes, began + flush * FLUSH_PERIOD_S)
        time.sleep(max(0, began + flush * FLUSH_PERIOD_S - time.monotonic()))
        for rank in ranks:
            rank.launch_until(RATE / rank_count * flush * FLUSH_PERIOD_S)
        with suppress(OSError):
            worker_mb = max(worker_mb, sum(map(peak_mb, children(pid))))
    fed_s = time.monotonic() - began
    for rank in ranks:
        rank.drain()
    send_until(outboxes, time.monotonic() + 10)
    for outbox in outboxes:
        outbox.socket.close()
    recording.program_ended(0)
    recorder_mb = 0
    while peak := peak_mb(pid):
        recorder_mb = peak
        time.sleep(0.01)
    recording.wait()
    os.sched_setaffinity(0, cores)

    sent = sum(rank.launches for rank in ranks)
    with SessionReader(recording.target) as session:
        snapshot, details = session.snapshot_with_details(Query())
    joined = sum(each.row.calls for row in details for each in row.variants if each.variant.arguments is not None)
    return Result(
        launches=sent,
        per_s=snapshot.session.calls / fed_s,
        missing=sent - snapshot.session.calls,
        unjoined=sum(rank.triton_launches for rank in ranks) - joined,
        cpu_s_a_million=(children_cpu_s() - cpu_before) / sent * 1e6,
        recorder_mb=recorder_mb,
        worker_mb=worker_mb,
        bytes_a_launch=recording.target.stat().st_size / sent,
        outbox_share=max(rank.collector.fullest for rank in ranks) / COLLECTOR_OUTBOX,
    )


def main():
    workload, met = Workload(), []
    print(f"{workload.variant_count} variants a process, {(workload.calls != 0).mean():.0%} of the launches Triton's")

    def show(what, figure, target, holds):
        met.append(holds)
        print(f"  {what:<34}{figure:>12}   {target:<12}{'' if holds else 'MISSED'}")

    with tempfile.TemporaryDirectory() as folder:
        os.environ["MAGE_TUI_HOME"] = folder
        results = {}
        for rank_count, seconds in ((1, 4), (4, 2), (4, 20)):
            result = results[rank_count, seconds] = measure(workload, Path(folder), rank_count, seconds)
            print(f"{result.launches:,} launches from {rank_count} process(es) in {seconds} s")
            megabytes = result.recorder_mb + result.worker_mb
            show("launches a second", f"{result.per_s:,.0f}", ">= 500,000", result.per_s >= 500_000)
            show("dropped or missing", f"{result.missing:,}", "0", not result.missing)
            show("Triton launches without shapes", f"{result.unjoined:,}", "0", not result.unjoined)
            show(f"MB, {result.worker_mb:.0f} of them the worker's", f"{megabytes:.0f}", "<= 250", megabytes <= 250)
            show("bytes a launch on disk", f"{result.bytes_a_launch:.1f}", "<= 12", result.bytes_a_launch <= 12)
            show("CPU s a million, with start-up", f"{result.cpu_s_a_million:.2f}", "", True)
            show("fullest outbox", f"{result.outbox_share:.0%}", "", True)
    short, long = results[4, 2], results[4, 20]
    memory = (long.recorder_mb + long.worker_mb) / (short.recorder_mb + short.worker_mb)
    cpu = long.cpu_s_a_million * long.launches / (short.cpu_s_a_million * short.launches)
    print("At ten times the launches")
    show("memory", f"{memory:.2f}x", "<= 1.2x", memory <= 1.2)
    show("CPU time", f"{cpu:.1f}x", "<= 10x", cpu <= 10)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
