"""Samples the GPUs on a thread of its own, since a struggling driver can take seconds to answer."""

import queue
import threading
import time
from dataclasses import replace

from mage_tui.devices.monitor import open_monitor
from mage_tui.recorder.catalog import Catalog
from mage_tui.records import Device, GpuSample
from mage_tui.store.write.writer import SessionWriter

PERIOD_S = 0.5


class Sampler:
    def __init__(self, origin_ns: int) -> None:
        self.own_pids: frozenset[int] = frozenset()
        self._origin_ns = origin_ns
        self._used: frozenset[str | None] = frozenset()
        self._news: queue.SimpleQueue[str | Device | tuple[str, GpuSample]] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._sample, name="gpu sampler", daemon=True)
        self._thread.start()

    def hand_over(self, catalog: Catalog, writer: SessionWriter) -> None:
        self._used = frozenset(device.uuid for device in catalog.devices if device.used)
        while not self._news.empty():
            news = self._news.get()
            if isinstance(news, str):
                writer.update(gpu_note=news)
            elif isinstance(news, Device):
                # Under MIG, CUDA describes the slice and NVML the whole GPU, by one UUID and in either order.
                known = next((each for each in catalog.devices if each.uuid == news.uuid), news)
                catalog.add_device(
                    replace(news, name=known.name or news.name, sm_count=known.sm_count or news.sm_count)
                )
            else:
                writer.add_sample(catalog.add_device(Device(uuid=news[0])).id, news[1])

    def stop(self) -> None:
        self._stop.set()
        self._thread.join(timeout=0.5)

    def _sample(self) -> None:
        monitor = open_monitor()
        devices = monitor.devices()
        for device in devices:
            self._news.put(device)
        if not devices:
            self._news.put(monitor.problem or f"{monitor.name} sees no GPU.")
        uuids = [device.uuid for device in devices if device.uuid]
        while uuids:
            used = self._used
            for uuid in [uuid for uuid in uuids if uuid in used] or uuids:
                moment = time.monotonic_ns() - self._origin_ns
                self._news.put((uuid, monitor.sample(uuid, moment, own_pids=self.own_pids, activity=uuid in used)))
            if self._stop.wait(PERIOD_S):
                break
        monitor.close()
