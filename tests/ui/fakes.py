"""Made-up sessions for the screen's tests. None of these figures was measured."""

import math
from dataclasses import replace

from mage_tui.errors import MageError
from mage_tui.records import (
    Argument,
    Cost,
    Device,
    GpuProcess,
    GpuSample,
    Kernel,
    Roofs,
    SessionInfo,
    Source,
    Variant,
)
from mage_tui.snapshot import Analysis, Detail, Gpu, HistoryEntry, Output, Query, Row, Snapshot, Timeline, VariantDetail
from mage_tui.snapshot.step import TreeNode

SESSION = SessionInfo(
    "a1b2c3",
    "python train.py --steps 500",
    1_750_000_000.0,
    clock="cupti",
    elapsed_ns=83 * 10**9,
    calls=99_000,
    total_ns=61 * 10**9,
)
SOURCE = Source(
    "/home/ada/model/kernels.py",
    41,
    '''@triton.jit
def matmul_kernel(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr):
    """One tile of C = A @ B."""
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, K, BLOCK):  # along the shared side
        total += tl.dot(tl.load(a_ptr + rows), tl.load(b_ptr + k))
    tl.store(c_ptr + rows, total)
''',
)
ROOFS = Roofs(3.35e12, (("f32", 67e12), ("tf32 tensor", 495e12), ("bf16 tensor", 989e12)), "data sheet")
OUTPUT = (
    b"loading shards\r\n\x1b[32mready\x1b[0m in 3.2 s\r\nstep 100  loss \x1b[1;33m2.913\x1b[0m\r\n"
    + "\rtrain:  10%|█         | 50/500\rtrain:  42%|████▏     | 210/500 [01:23<01:54, 2.53it/s]".encode()
)


def row(name, total_ms=10.0, calls=100, kind="triton", **fields):
    median = total_ms * 1e6 / calls if calls else None
    seed = sum(name.encode())
    values = {
        "key": name,
        "full_name": name,
        "clock": "cupti",
        "share": None,
        "median_ns": median,
        "p99_ns": median and median * 1.3,
        "min_ns": median and int(median * 0.9),
        "max_ns": median and int(median * 2),
        "trend": tuple(int(100 + 80 * math.sin(seed + at / (2 + seed % 3))) if calls else 0 for at in range(32)),
        "grid": (seed % 9 * 128 + 64, 1, 1),
        "block": (128, 1, 1),
        "registers": 32 + seed % 90,
        "shared_bytes": 0,
    }
    return Row(name=name, kind=kind, calls=calls, total_ns=int(total_ms * 1e6), **(values | fields))


def with_shares(*rows):
    total = sum(item.total_ns for item in rows)
    return tuple(replace(item, share=item.total_ns / total) for item in sorted(rows, key=lambda r: -r.total_ns))


NO_COST = Cost(note="A library kernel does not say how much work it does.")
ROWS = with_shares(
    row(
        "matmul_kernel",
        24_000,
        96_000,
        cost=Cost(137e9, 101e6, "declared"),
        bound="compute",
        grid=(32, 32, 1),
        mixed=frozenset({"grid"}),
        variant_count=2,
        autotune_calls=840,
        autotune_ns=310_000_000,
    ),
    row("flash_attention", 13_000, 24_000, cost=Cost(120e9, 640e6, "declared"), grid=(16, 96, 1)),
    row("nvjet_gemm_128x256", 9_000, 48_000, "library", full_name="void cublas::nvjet_gemm<bf16>()", cost=NO_COST),
    row("softmax", 5_200, 24_000, cost=Cost(335e6, 537e6, "estimate"), bound="memory"),
    row("layer_norm", 3_100, 50_000, cost=Cost(40e6, 67e6, "estimate"), label="norms.py:12"),
    row("ncclAllReduce", 2_600, 2_000, "communication", cost=NO_COST),
    row("triton_poi_fused_add_gelu_3", 1_900, 24_000, "inductor", cost=Cost(1.2e9, 134e6, "estimate")),
    row("elementwise<add>", 1_200, 310_000, "library", cost=NO_COST),
    row("memcpy HtoD", 700, 1_000, "memcpy", grid=None, block=None, registers=None, cost=Cost(0, 16e6, "exact")),
    row("memset", 9, 4_000, "memset", grid=None, block=None, registers=None),
    row("elementwise<fill>", 0, 0, "library", autotune_calls=800, autotune_ns=64_000_000),
)


def gpu(index=0, count=160, **fields):
    def sample(at):
        load = min(1.0, at / 20) * (0.78 + 0.2 * math.sin(at / 6 + index)) * (0.3 if at % 53 > 49 else 1)
        values = {
            "utilization": load,
            "memory_used_bytes": min(at + 5, 52) * 2**30,
            "power_w": 90 + 560 * load,
            "power_limit_w": 700.0,
            "temperature_c": 40 + at // 6,
            "sm_clock_mhz": 1980 - 15 * (at // 30),
            "memory_clock_mhz": 2619,
            "throttle_reasons": ("power cap",) if at > 100 else (),
            "sm_activity": load * 0.9,
            "tensor_activity": load * 0.55,
            "dram_activity": load * 0.4,
            "processes": (GpuProcess(4100, "python", 50 * 2**30, True), GpuProcess(977, "jupyter", 2 * 2**30, False)),
        }
        return GpuSample(at * 500_000_000, **(values | fields))

    device = Device(
        index,
        None,
        "NVIDIA H100 80GB HBM3",
        index,
        True,
        memory_bytes=80 * 2**30,
        max_sm_clock_mhz=1980,
        max_memory_clock_mhz=2619,
    )
    return Gpu(device, ROOFS, tuple(map(sample, range(count))))


SNAPSHOT = Snapshot(SESSION, rows=ROWS, busy_share=0.87, gpus=(gpu(),))


def detail_of(item, source=SOURCE):
    def variant(number):
        side = 4096 >> number
        tensors = tuple(Argument(name, "bf16", (side, 4096)) for name in ("a_ptr", "b_ptr", "c_ptr"))
        launch = Variant(
            0,
            (32 >> number, 32, 1),
            (256, 1, 1),
            168,
            98_304,
            item.cost,
            8,
            3,
            4 * number,
            (("BLOCK", "128"),),
            (*tensors, Argument("M", "i32", value=str(side)), Argument("K", "i32")),
        )
        kernel = Kernel(item.name, item.full_name, item.kind, item.clock, source if item.kind == "triton" else None)
        return VariantDetail(
            kernel, launch, replace(item, key=f"{item.key}/{number}", label=f"M={side}", grid=launch.grid)
        )

    spread = [(0.9 + at / 100, int(900 * math.exp(-(((at - 10) / 6) ** 2))) + (at % 22 == 0)) for at in range(111)]
    durations = tuple((item.median_ns * factor, calls) for factor, calls in spread if calls) if item.calls else ()
    return Detail(item, tuple(map(variant, range(item.variant_count))), durations)


class FakeView:
    def __init__(self, snapshot=SNAPSHOT, output=OUTPUT, controllable=True, **changes):
        self.current = replace(snapshot, **changes)
        self.printed = output
        self.controllable = controllable
        self.error = None
        self.source = SOURCE
        self.closed = False
        self.launchers, self.captures = (), []
        self.analysed, self.ranges, self.analysis_queries = Analysis(span_ns=SESSION.elapsed_ns), (), []
        self.queries, self.signals, self.inputs, self.sizes = [], [], [], []

    def change(self, **changes):
        self.current = replace(self.current, **changes)

    def end(self, status="finished", exit_code=0):
        self.change(session=replace(self.current.session, status=status, exit_code=exit_code))
        return self

    def snapshot(self, query=Query()):
        self.queries.append(query)
        if self.error:
            raise MageError(self.error)
        rows = self.current.rows
        if query.group == "variant":
            rows = tuple(variant.row for item in rows for variant in detail_of(item).variants)
        return replace(self.current, query=query, rows=rows)

    def hold(self, held):
        self.held = held

    def detail(self, query, key):
        return next((detail_of(item, self.source) for item in self.current.rows if item.key == key), None)

    def analysis(self, query=Query()):
        self.analysis_queries.append(query)
        return self.analysed

    def timeline(self, query, span_ns, columns):
        return Timeline(0, 1, (0, 1), note="Nothing was launched in the time chosen.")

    def tree(self, query, by):
        return TreeNode(by, "all", "root", 0, 0)

    def listings(self, variant):
        return ()

    def range_names(self):
        return self.ranges

    def processes(self):
        return self.launchers

    def capture(self, query):
        if self.error:
            raise MageError(self.error)
        self.captures.append(query)
        return entry(f"saved{len(self.captures)}", self.current.session.command)

    def output(self, offset=0):
        return Output(offset, self.printed[offset:])

    def can_control(self):
        return self.controllable and self.current.session.status == "running"

    def send_signal(self, number):
        self.signals.append(number)

    def send_input(self, text):
        self.inputs.append(text)

    def resize(self, columns, rows):
        self.sizes.append((columns, rows))

    def close(self):
        self.closed = True


def entry(id, command, status="finished", exit_code=0, name=None, **fields):
    session = replace(SESSION, id=id, command=command, status=status, exit_code=exit_code, name=name)
    return HistoryEntry(session, f"/home/ada/sessions/{id}.mage", **({"gpu": "NVIDIA H100 80GB HBM3"} | fields))


ENTRIES = [
    entry("d4e5f6", "python bench.py --size 4096", name="baseline"),
    entry("0718ab", "python -m serve", "failed", 1),
    entry("broken", "", "lost", None, gpu=None, error="broken.mage is cut short. Copy it again."),
    entry("made-up", "python example.py", bundled=True),
]


class FakeHistory:
    def __init__(self, entries=ENTRIES):
        self.listed = list(entries)
        self.error = None
        self.opened = []

    def entries(self):
        if self.error:
            raise MageError(self.error)
        return self.listed

    def open(self, entry):
        if self.error:
            raise MageError(self.error)
        self.opened.append(FakeView(session=entry.session))
        return self.opened[-1]
