"""A made-up training run whose kernels have costs, with its analysis and timeline. None of it was measured."""

from dataclasses import replace
from itertools import groupby

from ui.fakes import SNAPSHOT, FakeView, detail_of, gpu, row, with_shares

from mage_tui.errors import MageError
from mage_tui.records import Argument, Compilation, Cost, Listing, Op, Roofs, Strided, Trial, Tuning
from mage_tui.snapshot import (
    Analysis,
    Bar,
    Finding,
    Lane,
    Occupancy,
    Prediction,
    Query,
    RangeName,
    Rank,
    StepKernel,
    Steps,
    Timeline,
)

US, MS = 10**3, 10**6
RATES = {"fp64": 34, "fp32": 67, "fp64 tensor": 67, "fp16": 134, "bf16": 134, "tf32 tensor": 495}
RATES |= {"fp16 tensor": 989, "bf16 tensor": 989, "fp8 tensor": 1979, "int8 tensor": 1979}
ROOFS = Roofs(3.35e12, tuple((label, rate * 1e12) for label, rate in RATES.items()), "data sheet", 50 * 2**20)
MM = Op(
    "aten::mm",
    (Argument("self", "bf16", (8192, 1024)), Argument("mat2", "bf16", (1024, 4096))),
    "MmBackward0",
    "blocks.3.mlp.up",
    "/home/ada/model/layers.py",
    88,
)


def costed(name, total_ms, calls, flops, moved, unit, source="exact", kind="triton", cost=None, **fields):
    call_ns, compute_ns, memory_ns = total_ms * MS / calls, flops / RATES[unit] / 1e3, moved / 3350
    best_ns = max(compute_ns, memory_ns)
    figures = {
        "cost": replace(Cost(flops, moved, source, flops_by_type=((unit, flops),)), **cost or {}),
        "bound": "compute" if compute_ns > memory_ns else "memory",
        "roof": unit if compute_ns > memory_ns else "DRAM",
        "bytes_per_s": moved / call_ns * 1e9,
        "flops_per_s": flops / call_ns * 1e9,
        "best_ns": best_ns,
        "roof_share": best_ns / call_ns,
        "win_back_ns": int((call_ns - best_ns) * calls),
        "occupancy": Occupancy(0.25, 2, "registers", 3.88) if "tensor" in unit else Occupancy(1.0, 16, "warps", 1.94),
    }
    return row(name, total_ms, calls, kind, **figures | fields)


WAITS = "A communication kernel spins while it waits for its peers."
MATMUL = {"matmul_flops": 136e9, "requested_bytes": 1.64e9, "note": "Counted from its TTIR."}
STRIDED = {"strided": Strided("x_ptr", 4096, 0.125, 67e6), "requested_bytes": 134e6}
ROWS = with_shares(
    costed("matmul_kernel", 2400, 12_000, 137e9, 101e6, "bf16 tensor", cost=MATMUL, variant_count=2),
    costed("transpose_scale", 1300, 4000, 17e6, 134e6, "fp32", cost=STRIDED),
    costed("nvjet_gemm_128x256", 900, 9000, 69e9, 92e6, "bf16 tensor", "formula", "library", op=MM),
    costed("sgemm_ieee", 700, 2000, 17e9, 50e6, "fp32"),
    row("ncclAllReduce", 600, 2000, "communication", roof_note=WAITS),
    costed("gather_rows", 520, 4000, 8e6, 134e6, "fp32", "upper_bound", cost={"note": "Addresses come from idx_ptr."}),
    costed("softmax", 410, 2200, 335e6, 537e6, "fp32"),
    row("ragged_sum", 200, 1000, cost=Cost(note="Its loop's length is loaded from lengths_ptr.")),
    costed("elementwise<add>", 120, 61_000, 4e3, 48e3, "fp32", "formula", "library", bound="latency"),
)
EXPLAINED = replace(SNAPSHOT, rows=ROWS, gpus=(replace(gpu(), roofs=ROOFS),))

STEP_NS, STEP_COUNT, FIRST_NS = 10 * MS, 20, 1000 * MS
EXTENT_NS = FIRST_NS, FIRST_NS + STEP_COUNT * STEP_NS
ONE_STEP = [("matmul_kernel", 0, 2000), ("transpose_scale", 2000, 3300), ("softmax", 3300, 3700)]
ONE_STEP += [("elementwise<add>", 3700 + 20 * at, 3706 + 20 * at) for at in range(40)]
ONE_STEP += [("nvjet_gemm_128x256", 4500, 5400), ("matmul_kernel", 5400, 7000)]


def every_step(intervals):
    starts = range(*EXTENT_NS, STEP_NS)
    return [(name, at + start * US, at + end * US) for at in starts for name, start, end in intervals]


LANES = {
    ("ranges", "ranges"): every_step([("forward", 0, 4500), ("backward", 4500, 7600)]),
    ("stream 7", "stream"): every_step(ONE_STEP),
    ("stream 21", "stream"): every_step([("ncclAllReduce", 6000, 7600)]),
    ("idle", "idle"): every_step([("idle", 7600, 10_000)]),
}
ANALYSIS = Analysis(
    (
        Finding(
            "idle_gaps",
            "Long idle gaps",
            "The GPU ran nothing for 2.40 ms of each step, after ncclAllReduce and before matmul_kernel.",
            "Look at what the host does there: load batches ahead, and keep .item() out of the loop.",
            43 * MS,
            window_ns=(FIRST_NS + 27_600 * US, FIRST_NS + 30 * MS),
        ),
        Finding(
            "strided",
            "Strided access",
            "x_ptr is read at a stride of 4,096 B, so 12% of each sector is used.",
            "Load whole rows, and transpose them in registers.",
            20 * MS,
            "transpose_scale",
            "transpose_scale",
            (FIRST_NS + 22 * MS, FIRST_NS + 23_300 * US),
        ),
        Finding("other_process", "Another process on the GPU", "jupyter holds 2 GiB.", "Run alone.", None),
    ),
    Steps(
        "the optimizer's step",
        18,
        2,
        (FIRST_NS + 2 * STEP_NS, EXTENT_NS[1]),
        10 * MS,
        10.2 * MS,
        2.55 * MS,
        tuple(STEP_NS + at % 3 * 90 * US + (at == 11) * 4 * MS for at in range(18)),
        (
            StepKernel("matmul_kernel", "matmul_kernel", "triton", 2, 3.6 * MS),
            StepKernel("ncclAllReduce", "ncclAllReduce", "communication", 1, 1.6 * MS),
            StepKernel("transpose_scale", "transpose_scale", "triton", 1, 1.3 * MS),
            StepKernel("elementwise<add>", "elementwise<add>", "library", 40.5, 240 * US),
        ),
    ),
    (Rank(4100, 0, 115 * MS, 29 * MS, 11 * MS), Rank(4101, 1, 131 * MS, 12 * MS, 3 * MS, slowest=True)),
    180 * MS,
    ("The first 2 steps are left out as warm-up.",),
)
TRIALS = (Trial("BLOCK=64, BAND=8", 310e3), Trial("BLOCK=128, BAND=8", 199e3), Trial("BLOCK=256, BAND=8", None))
TUNINGS = (Tuning("matmul_kernel", 200 * MS, 1400 * MS, (("M", "4096"),), TRIALS, TRIALS[1].config),)
COMPILATIONS = (
    Compilation("matmul_kernel", 210 * MS, 600 * MS, tuning=True, key=(("BLOCK", "64"), ("EVEN", "True"))),
    Compilation("matmul_kernel", 1900 * MS, 20 * MS, cached=True, key=(("BLOCK", "64"), ("EVEN", "False"))),
)
TTIR = """tt.func public @matmul_kernel(%a_ptr: !tt.ptr<bf16>, %K: i32) {
  %0 = tt.get_program_id x : i32
  %1 = tt.make_range {end = 128 : i32, start = 0 : i32} : tensor<128xi32>
  %2 = scf.for %k = %c0 to %K step %c128 iter_args(%total = %zero) -> (tensor<128x128xf32>) {
    %3 = tt.load %a : tensor<128x128x!tt.ptr<bf16>>
    %4 = tt.dot %3, %b, %total, inputPrecision = tf32
  }
  tt.store %c, %2
}"""
PTX = "\n".join(f"\tadd.s32 \t%r{at}, %r1, {at};" for at in range(19_999)) + "\n\tst.global.b32 [%rd1], %r9;"
LISTINGS = (
    Listing("ttir", TTIR, (42, 44, 44, 46, 47, 47, 46, 48, 0)),
    Listing("ttgir", "#blocked = #ttg.blocked<{warpsPerCTA = [8, 1]}>"),
    Listing("ptx", PTX, (*(47 if at % 5000 == 4999 else 44 for at in range(19_999)), 48)),
)


def bars_of(intervals, start_ns, end_ns, columns):
    """Each column goes to what covers most of it."""
    cell_ns, kinds = (end_ns - start_ns) / columns, {item.name: item.kind for item in ROWS}
    covers = [{} for _ in range(columns)]
    for item in intervals:
        first, last = (item[1] - start_ns) / cell_ns, (item[2] - start_ns) / cell_ns
        for column in range(max(0, int(first)), min(columns, int(last) + 1)):
            if (cover := min(last, column + 1) - max(first, column)) > 0:
                covers[column][item] = cover
    bars = []
    for item, group in groupby(range(columns), lambda at: max(covers[at], key=covers[at].get, default=None)):
        if item:
            run, kind = list(group), kinds.get(item[0])
            count = len({other for at in run for other in covers[at] if other == item or len(run) == 1})
            filled = sum(sum(covers[at].values()) for at in run) / len(run)
            bars.append(Bar(run[0], run[-1], *item, count, filled, kind, kind and item[0]))
    return tuple(bars)


class ExplainedView(FakeView):
    def __init__(self, snapshot=EXPLAINED, **changes):
        super().__init__(snapshot, **changes)
        self.analysed, self.ranges = ANALYSIS, (RangeName("forward", 20), RangeName("backward", 20))
        self.lanes, self.extent_ns = dict(LANES), EXTENT_NS
        self.spans, self.codes = [], []

    def _check(self, query):
        if query.range not in (None, *(item.name for item in self.ranges), "step *"):
            raise MageError(f"No range is named '{query.range}'.")

    def snapshot(self, query=Query()):
        self._check(query)
        snapshot = super().snapshot(query)
        if query.range:
            return replace(snapshot, rows=with_shares(*snapshot.rows[1:3]))
        if query.gpu:
            unmeasured = dict.fromkeys(("roof_share", "win_back_ns", "bytes_per_s", "flops_per_s", "occupancy"))
            rows = tuple(replace(item, clock="interpreter", **unmeasured) for item in snapshot.rows)
            session = replace(snapshot.session, clock="interpreter")
            return replace(snapshot, session=session, rows=rows, gpus=(), prediction=Prediction("H100 SXM", ROOFS))
        return snapshot

    def detail(self, query, key):
        item = next((item for item in self.snapshot(replace(query, group="name")).rows if item.key == key), None)
        if item is None:
            return None
        detail = detail_of(item, self.source)
        variants = tuple(
            replace(each, variant=replace(each.variant, op=item.op, code=each.row.key if each.kernel.source else None))
            for each in detail.variants
        )
        tuned = {"tunings": TUNINGS, "compilations": COMPILATIONS} if key == "matmul_kernel" else {}
        return replace(detail, variants=variants, **tuned)

    def analysis(self, query=Query()):
        self._check(query)
        return super().analysis(query)

    def listings(self, variant):
        self.codes.append(variant.code)
        return LISTINGS if variant.code else ()

    def timeline(self, query, span_ns, columns):
        self._check(query)
        self.spans.append(span_ns)
        span_ns = span_ns or query.window_ns or self.extent_ns
        lanes = tuple(Lane(*names, bars_of(items, *span_ns, columns)) for names, items in self.lanes.items())
        if not any(lane.bars for lane in lanes if lane.what == "stream"):
            lanes = ()
        return Timeline(*span_ns, self.extent_ns, lanes, 0.7)
