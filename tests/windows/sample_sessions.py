"""Small sessions with known launches, and reports with all that tells two equal sessions apart taken out."""

import json
from contextlib import chdir

import numpy as np
from click.testing import CliRunner

from mage_tui.analysis.launches.arrays import LAUNCH
from mage_tui.cli.report import command
from mage_tui.records import Device, Kernel, SessionInfo, Variant
from mage_tui.store.write.publishing import publish
from mage_tui.store.write.writer import SessionWriter

MS = 10**6


def write_session(path, starts_ms, *, duration_ms=1, card="a", pid=7, rank=None, at=1000.0, kept=10**6, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    live = path.parent.parent / f"{path.stem}.db"
    writer = SessionWriter(live, SessionInfo(f"id-{path.stem}", "python train.py", at), kept_launches=kept)
    writer.put_device(Device(0, f"GPU-{card}", f"GPU {card}", used=True))
    variant = writer.add_variant(Kernel("gemm", "gemm", "library", "cupti"), Variant(0))
    if rank is not None:
        writer.add_rank(pid, rank)
    writer.add_launches(
        np.array([(start * MS, duration_ms * MS, variant, 7, pid, False) for start in starts_ms], LAUNCH)
    )
    ending = {"status": "finished", "exit_code": 0, "elapsed_ns": (max(starts_ms) + duration_ms) * MS}
    writer.update(**{"host": "node", "clock": "cupti", **ending, **fields})
    writer.commit()
    writer.close()
    publish(live, path)
    for leftover in live.parent.glob(f"{live.name}*"):
        leftover.unlink()


def report(cli, *arguments):
    """The command, but in this process, since the tests read so many."""
    with chdir(cli.folder):
        arguments, home = [*map(str, arguments), "--format", "json"], cli.environment["MAGE_TUI_HOME"]
        result = CliRunner().invoke(command, arguments, env={"MAGE_TUI_HOME": home}, catch_exceptions=False)
    return json.loads(result.stdout)


def figures(found):
    """Moments are left out, since a saved window has a clock of its own, and so are ids, which labels may hold."""

    def without(value):
        if isinstance(value, dict):
            return {
                key: without(each)
                for key, each in value.items()
                if key not in ("start_us", "window", "device", "label")
            }
        return [without(each) for each in value] if isinstance(value, list) else value

    def in_order(entries):
        return sorted(entries, key=json.dumps)

    kernels = [each | {"variants": in_order(each["variants"])} for each in without(found["kernels"])]
    return in_order(kernels), found["session"]["busy_share"]


def calls_by_size(found):
    variants = [each for row in found["kernels"] if row["name"] == "double" for each in row["variants"]]
    return {each["arguments"][0]["shape"][0]: each["calls"] for each in variants}
