"""Reads the Chrome traces of torch.profiler, from NVIDIA's GPUs and AMD's."""

import json
import re
import zlib
from collections.abc import Callable
from pathlib import Path

from mage_tui.importers.common.parsed_profile import Capture
from mage_tui.importers.common.session_builder import deliver
from mage_tui.importers.refusals import NoLaunches
from mage_tui.importers.torch.json_stream import GZIP, TraceFile
from mage_tui.importers.torch.trace_events import DECODER, Sorter
from mage_tui.importers.torch.trace_header import Header, apply_header
from mage_tui.store.write.writer import SessionWriter

READING_SHARE = 0.88
HEAD_BYTES = 64 << 10


def recognises(head: bytes) -> bool:
    is_whole = len(head) < HEAD_BYTES
    if head.startswith(GZIP):
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
        try:
            head = inflater.decompress(head, HEAD_BYTES)
        except zlib.error:
            # Reading it will say what is wrong.
            return True
        is_whole = inflater.eof
    start = head.decode(json.detect_encoding(head), "replace").lstrip()
    if not start:
        return not is_whole
    # A program's own metadata may come first, and be of any length.
    has_keys = re.search(r'"(traceEvents|schemaVersion|ph)"', start) is not None
    return re.match(r'\{\s*"|\[\s*\{', start) is not None and (has_keys or not is_whole)


def read(path: Path, writer: SessionWriter, progress: Callable[[float], None]) -> None:
    with Capture(path, "trace") as capture:
        with path.open("rb") as file:
            trace, sorter = TraceFile(path, file, lambda share: progress(share * READING_SHARE)), Sorter(capture)
            for events in trace.events(DECODER):
                sorter.add(events)
            header = trace.rest(Header)
        if not len(capture.launches):
            raise NoLaunches(
                f"{path} has nothing that ran on a GPU.",
                "Give torch.profiler activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], and look for a warning "
                "about CUPTI in the program's output.",
            )
        apply_header(header, capture)
        if not sorter.has_fractions:
            capture.note("The trace has whole microseconds only, so the times of short kernels are rough.")
        del trace, sorter
        deliver(capture, writer, lambda share: progress(READING_SHARE + share * (1 - READING_SHARE)))
