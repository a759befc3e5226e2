"""A recorder's server and writer, with a process that is described and ready to send records."""

import itertools
import json
import selectors
import socket
import time
from pathlib import Path

import numpy as np

from mage_tui.agent import wire
from mage_tui.recorder import catalog
from mage_tui.recorder.frames import RECORD
from mage_tui.recorder.socket_server import Server
from mage_tui.records import SessionInfo
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.write.publishing import publish
from mage_tui.store.write.writer import SessionWriter

THREAD, NAME = 77, 2


def event_frame(kind, fields):
    return wire.frame(wire.EVENT, f"{kind}\n{json.dumps(fields)}".encode())


class Bench:
    def __init__(self, folder):
        self.folder, self.notes = Path(folder), []
        self._streams = itertools.count()
        self.writer = SessionWriter(self.folder / "live.db", SessionInfo("id", "command", time.time()))
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(self.folder / "socket"))
        listener.listen()
        self.server = Server(listener, selectors.DefaultSelector(), catalog.Catalog(self.writer), self.notes.append)
        self.collector, self.agent = self.connect(wire.COLLECTOR), self.connect(wire.AGENT)
        self.collector.sendall(wire.frame(wire.DEVICE, wire.DEVICE_FIELDS.pack(0, 9, 0, 132, bytes(16), b"card")))
        self.collector.sendall(wire.frame(wire.NAME, wire.NAME_ID.pack(NAME) + b"k"))
        self.agent.sendall(event_frame("kernel", {"id": 1, "name": "k"}))
        for call in (2, 3):
            arguments = [{"name": "x", "dtype": "i8", "shape": [call]}]
            fields = {"id": call, "kernel": 1, "grid": [1, 1, 1], "arguments": arguments}
            self.agent.sendall(event_frame("call", fields))

    def connect(self, role, pid=5):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(self.folder / "socket"))
        connection.sendall(wire.frame(wire.HELLO, wire.HELLO_FIELDS.pack(wire.VERSION, role, pid)))
        return connection

    def request(self, moment, thread=THREAD):
        self.collector.sendall(wire.frame(wire.REQUEST, wire.REQUEST_FIELDS.pack(thread, moment)))

    def buffer(self, requested, completed, durations, **fields):
        records = np.zeros(len(durations), RECORD)
        records["start"], records["end"] = requested, requested + np.array(durations)
        # A stream runs one launch at a time.
        records["stream"] = [next(self._streams) for _ in durations]
        for name, value in {"name": NAME, "grid": 1, "correlation": range(len(durations)), **fields}.items():
            records[name] = value
        self.collector.sendall(
            wire.frame(wire.ACTIVITY, wire.SPAN.pack(THREAD, requested, completed) + records.tobytes())
        )

    def log(self, *entries, watermark):
        self.agent.sendall(wire.frame(wire.LOG, np.array([THREAD, *np.ravel(entries)], "<i8").tobytes()))
        self.agent.sendall(wire.frame(wire.WATERMARK, wire.NUMBER.pack(watermark)))

    def take(self):
        launches = [self.server.take_launches()]
        time.sleep(0.04)
        launches.append(self.server.take_launches())
        self.writer.add_launches(np.concatenate(launches))
        return sum(map(len, launches))

    def finish(self):
        self.server.hang_up()
        self.writer.add_launches(self.server.take_launches())
        self.writer.commit()
        publish(self.folder / "live.db", self.folder / "run.mage")
        return SessionReader(self.folder / "run.mage")

    def shapes_by_duration(self):
        metrics = self.finish().metrics()
        return {
            round(each.duration_us * 1000): each.variant.arguments and each.variant.arguments[0].shape[0]
            for each in metrics
        }
