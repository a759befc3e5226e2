"""Histories of small sessions with known launches."""

import time

import numpy as np

from mage_tui.analysis.launches.arrays import LAUNCH
from mage_tui.records import Argument, Device, Kernel, Provenance, SessionInfo, Variant
from mage_tui.store.write.publishing import publish
from mage_tui.store.write.writer import SessionWriter

DAY_S = 86_400


def add_run(home, days_ago, kernels=None, *, at=None, card="H100", size=64, clock="cupti", made=None, **fields):
    """`kernels` has the durations of each one's calls. With `at`, the history only links to it."""
    started_at = time.time() - days_ago * DAY_S
    number = len(list(home.glob("sessions/*.mage")))
    session_id = f"{time.strftime('%Y%m%d-%H%M%S', time.localtime(started_at))}-{number:04x}"
    listed = home / "sessions" / f"{session_id}.mage"
    listed.parent.mkdir(parents=True, exist_ok=True)
    provenance = Provenance(**(made(listed) if callable(made) else made or {}))
    writer = SessionWriter(
        home / "live.db", SessionInfo(session_id, "python train.py", started_at, provenance=provenance)
    )
    writer.put_device(Device(0, "GPU-0", f"NVIDIA {card}", used=True, driver="580.95"))
    for name, durations in (kernels or {"gemm": [1000]}).items():
        kernel = Kernel(name, name, "inductor" if name.startswith("triton_") else "triton", clock)
        variant = writer.add_variant(kernel, Variant(0, arguments=(Argument("x", "f32", (size,)),)))
        launches = [(n * 10**6, ns, variant, variant, 1, False) for n, ns in enumerate(durations)]
        writer.add_launches(np.array(launches, LAUNCH))
    writer.update(**{"status": "finished", "exit_code": 0, "clock": clock, "elapsed_ns": 10**9} | fields)
    writer.commit()
    writer.close()
    publish(home / "live.db", at or listed)
    for leftover in home.glob("live.db*"):
        leftover.unlink()
    if at:
        listed.symlink_to(at)
    return listed
