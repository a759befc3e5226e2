import json
import shlex
import sys
from collections import Counter

from driving import TESTS
from importers.traces import NSYS

from mage_tui.importers.registry import read_into
from mage_tui.records import SessionInfo
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.write.writer import SessionWriter

RAW, DETAILS = (TESTS / f"nsight/samples/mixed.ncu-{page}.csv" for page in ("raw", "details"))
MATMUL, SOFTMAX = "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_NNT", "cunn_SoftMaxForwardReg<bf16>"


class Tools:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        for sample in (RAW, NSYS):
            (folder / sample.name).symlink_to(sample)
        for tool in ("nsys", "ncu"):
            command = shlex.join([sys.executable, "-I", "-S", str(TESTS / "standin/nsight.py"), str(folder), tool])
            executable(folder / tool, f'exec {command} "$@"')

    def fail(self, mode):
        (self.folder / "mode").write_text(mode)

    def share_a_card(self):
        """The two captures were made on different ones."""
        (self.folder / "card").write_text("NVIDIA H200")

    def recordings(self):
        calls = map(json.loads, (self.folder / "calls").read_text().splitlines()) if self.was_called() else ()
        return [call for call in calls if "--output" in call or "--export" in call]

    def was_called(self):
        return (self.folder / "calls").exists()


def executable(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


def imported(path, folder):
    target = folder / f"{len(list(folder.glob('*.mage')))}.mage"
    writer = SessionWriter(target, SessionInfo("id", "", 0, status="finished"))
    try:
        read_into(writer, [path])
    finally:
        writer.close()
    return SessionReader(target)


def launch_counts(report):
    """By all that every backend knows of a launch."""
    counts = Counter()
    for kernel in report["kernels"]:
        for each in kernel["variants"] if kernel["kind"] not in ("memcpy", "memset") else ():
            shape = tuple(each["grid"]), tuple(each["block"]), each["registers"], each["shared_bytes"]
            counts[kernel["full_name"], *shape] += each["calls"] + each["autotune_calls"]
    return counts
