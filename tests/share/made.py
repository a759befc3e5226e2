"""Sessions for these tests, and the commands run in this process."""

import json
from contextlib import chdir
from importlib import import_module

import numpy as np
from click.testing import CliRunner
from tracing import H100

from mage_tui.analysis.launches.arrays import ORDERED_LAUNCH
from mage_tui.analysis.launches.range_edges import RANGE_EDGE
from mage_tui.records import Argument, Cost, Counters, Kernel, Op, Provenance, SessionInfo, Source, Variant
from mage_tui.store.write.publishing import publish
from mage_tui.store.write.writer import SessionWriter

MS = 10**6
HOSTILE = [
    "<script>window.ran=1</script>",
    '"><img src=x onerror="window.ran=1">',
    "</title></svg></style><svg onload='window.ran=1'>",
    "<!-- a|b `c` \\| *d* _e_ [f](g) ![h](i) &amp; ~~j~~",
    "@someone #12 GH-3 https://a.invalid www.b.invalid c@d.invalid :smile: $x$ deadbeef1",
    "=1+1",
    "名前 \u202egnp\x1b[31m\nnext",
]
COUNTERS = Counters(3, 2500.0, 4e6, l2_hit_rate=0.42, achieved_occupancy=0.61, stalls=(("long_scoreboard", 0.7),))


def command(folder, name, *arguments):
    """Much quicker than the `cli` fixture. Bad input raises MageError."""
    with chdir(folder):
        found = import_module(f"mage_tui.cli.{name}").command
        variables = {"MAGE_TUI_HOME": str(folder / "home"), "COLUMNS": None}
        result = CliRunner().invoke(found, list(map(str, arguments)), env=variables, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def json_report(folder, *arguments):
    return json.loads(command(folder, "report", *arguments, "--format", "json"))


class Made:
    """Fill it in a `with` block, at whose end it is saved."""

    def __init__(self, path, command="python train.py", *, clock="cupti", kept=10**7, **fields):
        self.path, self._clock, self._working = path, clock, path.with_name(f".{path.name}.db")
        self.writer = SessionWriter(self._working, SessionInfo(path.stem, command, 1.7e9, **fields), kept_launches=kept)
        self.writer.put_device(H100)
        self._serial = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.writer.commit()
        self.writer.update(status="finished", exit_code=0, clock=self._clock, elapsed_ns=1000 * MS)
        self.writer.commit()
        self.writer.close()
        publish(self._working, self.path)
        for leftover in self.path.parent.glob(f"{self._working.name}*"):
            leftover.unlink()

    def kernel(self, name, kind="triton", source=None, **variant):
        kernel = Kernel(name, name, kind, self._clock, source)
        return self.writer.add_variant(kernel, Variant(**{"device": 0, "grid": (4096, 1, 1), **variant}))

    def launch(self, variant, spans, *, stream=7, pid=10, first_order=1):
        """Each span is a start and a duration in ns."""
        rows = [(*span, variant, stream, pid, False, order) for order, span in enumerate(spans, first_order)]
        self.writer.add_launches(np.array(rows, ORDERED_LAUNCH))

    def range(self, name, times, orders, *, pid=10):
        """With one time and one order, it never ends."""
        self._serial += 1
        edges = enumerate(zip(times, orders, strict=True))
        rows = [(*edge, self.writer.range_id(name), pid, self._serial, bool(ends)) for ends, edge in edges]
        self.writer.add_range_edges(np.array(rows, RANGE_EDGE))


def write_hostile(path):
    """With such text wherever a program or a user can put any."""
    everything = " ".join(HOSTILE)
    origin = Provenance(git_commit="0123456789abcdef", git_dirty=True, versions=((HOSTILE[0], HOSTILE[1]),))
    with Made(path, HOSTILE[1], name=HOSTILE[2], annotation=everything, provenance=origin) as made:
        made.writer.add_note(everything)
        for number, name in enumerate(HOSTILE):
            for size in (1, 2):
                variant = made.kernel(
                    name,
                    source=Source(f"/src/{HOSTILE[3]}", 3, "\n".join(HOSTILE)),
                    cost=Cost(
                        1e6 * size * (number + 1), 1e6, "declared", everything, (("fp32", 1e6 * size * (number + 1)),)
                    ),
                    constexprs=((name, f"{name}{size}"),),
                    arguments=(Argument(name, name, (size,)),),
                    op=Op(name, module=name),
                    counters=COUNTERS,
                )
                spans = [(step * 50 * MS + (2 * number + size) * MS, MS - number) for step in range(12)]
                made.launch(variant, spans, first_order=2)
        for step in range(12):
            made.range(HOSTILE[0], (step * 50 * MS, step * 50 * MS + 1), (step + 1, step + 3))
    return path
