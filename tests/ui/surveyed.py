"""A made-up training run with layers, phases, idle causes and memory. None of it was measured."""

from dataclasses import replace

from ui.explained import ANALYSIS, EXPLAINED, FIRST_NS, MM, MS, US, ExplainedView, every_step

from mage_tui.records import Cost, OpShare
from mage_tui.records.memory import MemorySample
from mage_tui.snapshot.memory import HeldMemory, Memory, OutOfMemory
from mage_tui.snapshot.step import IdleTime, PhaseTime, StepSummary, TreeNode

GIB = 2**30
UP = replace(MM, module="Linear", layer="model.layers.3.mlp.up_proj", phase="backward")
UP = replace(UP, user_file="/home/ada/train.py", user_line=41)
LIKELY_OPS = (
    OpShare(UP, 0.4),
    OpShare(replace(UP, layer="model.layers.4.mlp.up_proj"), 0.35),
    OpShare(replace(UP, name="aten::addmm", layer="lm_head", phase="forward"), 0.25),
)
OPS = {
    "matmul_kernel": ("swiglu", "model.layers.*.mlp"),
    "nvjet_gemm_128x256": ("aten::mm", "model.layers.*.mlp.up_proj"),
    "sgemm_ieee": ("aten::bmm", "model.layers.*.self_attn"),
    "softmax": ("aten::_scaled_dot_product_attention_math", "model.layers.*.self_attn"),
    "elementwise<add>": ("aten::add", "model.layers.*"),
}
ROWS = tuple(
    replace(item, op=replace(UP, name=OPS[item.name][0]), layer=OPS[item.name][1], is_extended=item.kind == "library")
    if item.name in OPS
    else item
    for item in EXPLAINED.rows
)
PHASES = (("input", 0.1, 2.1), ("forward", 1.9, 0.1), ("recompute", 1.2, 0), ("backward", 3.3, 0.05))
PHASES += (("optimizer", 0.45, 0.3), ("other", 0.1, 0))
SUMMARY = StepSummary(
    tuple(PhaseTime(name, gpu * MS, idle * MS) for name, gpu, idle in PHASES),
    0.6 * MS,
    4.2e12,
    412e12,
    0.417,
    803_137.0,
    "tokens",
    is_estimate=True,
)
WAIT_NS = FIRST_NS + 27_600 * US, FIRST_NS + 30 * MS
STACK = ("_try_get_data (dataloader.py:1275)", "__next__ (dataloader.py:732)", "main (train.py:38)")
IDLE = (
    IdleTime("data", 36 * MS, "train.py:38", count=18, stack=STACK, window_ns=WAIT_NS),
    IdleTime("sync", 5 * MS, "train.py:52", "aten::item", 1440, ("log (train.py:52)",), WAIT_NS),
    IdleTime("sync", 3 * MS, "metrics.py:9", "aten::nonzero", 18),
    IdleTime("profiler", 1900 * US),
)


def samples(growth_bytes):
    held = (12 * GIB + step * growth_bytes for step in range(20))
    return tuple(
        MemorySample(step * 10 * MS, 0, size, size + 11 * GIB, size + 8 * GIB, size + 11 * GIB, 79 * GIB, step + 1)
        for step, size in enumerate(held)
    )


STEADY = Memory(20 * GIB, 23 * GIB, 79 * GIB, samples(0), 0)
HOLDERS = (
    HeldMemory("train.py:44", 19 * GIB, 19, "modeling_llama.py:487", "outputs", "train.py:47"),
    HeldMemory("train.py:50", 8 * GIB, 292),
    HeldMemory(None, 4 * GIB, 146),
)
GROWING = Memory(39 * GIB, 42 * GIB, 79 * GIB, samples(GIB), GIB, 40, HOLDERS, "growth")
FRAGMENTED = replace(
    STEADY,
    holders=HOLDERS[1:],
    holders_reason="out of memory",
    out_of_memory=OutOfMemory(FIRST_NS, 6 * GIB, 60 * GIB, 78 * GIB, is_fragmentation=True),
)


def kernel(name, total_ms):
    cost = Cost(total_ms * 6e11, total_ms * 1e9, "extended")
    return TreeNode(name, name, "kernel", total_ms * MS, total_ms * 3, cost, is_extended=True, row_key=name)


def node(name, what, *children, repeats=1):
    total_ms = sum(child.total_ns for child in children) // MS
    children = tuple(sorted(children, key=lambda child: -child.total_ns))
    return replace(kernel(name, total_ms), what=what, row_key=None, repeats=repeats, children=children)


def model(scale):
    up = node("up_proj", "layer", node("aten::mm", "op", kernel("nvjet_gemm_128x256", 150 * scale)))
    mlp = node("mlp", "layer", up, node("swiglu", "op", kernel("matmul_kernel", 400 * scale)))
    attention = node("self_attn", "layer", kernel("sgemm_ieee", 120 * scale), kernel("softmax", 70 * scale))
    head = node("lm_head", "layer", kernel("transpose_scale", 200 * scale))
    return node("model", "layer", node("layers.*", "layer", mlp, attention, repeats=16)), head


TREES = {
    "phase": (
        node("backward", "phase", *model(3)),
        node("forward", "phase", *model(2)),
        node("recompute", "phase", model(1)[0]),
        node("optimizer", "phase", kernel("elementwise<add>", 120)),
    ),
    "layer": model(6),
    "op": (node("aten::mm", "op", kernel("nvjet_gemm_128x256", 900)),),
    "line": (node("train.py:41", "line", kernel("nvjet_gemm_128x256", 900)),),
}


class SurveyedView(ExplainedView):
    def __init__(self, memory=STEADY, **changes):
        super().__init__(replace(EXPLAINED, rows=ROWS), **changes)
        findings = (replace(ANALYSIS.findings[0], line="train.py:38"), *ANALYSIS.findings[1:])
        steps = replace(ANALYSIS.steps, summary=SUMMARY)
        self.analysed = replace(ANALYSIS, findings=findings, steps=steps, idle=IDLE, memory=memory, ranks=())
        doing = [("forward train.py:41", 0, 4500), ("backward train.py:43", 4500, 7600)]
        self.lanes = {
            ("host", "host"): every_step([*doing, ("waiting for data train.py:38", 7600, 10_000)])
        } | self.lanes
        self.trees, self.tree_requests = dict(TREES), []

    def tree(self, query, by):
        self._check(query)
        self.tree_requests.append((query, by))
        return node("all", "root", *self.trees[by])

    def detail(self, query, key):
        detail = super().detail(query, key)
        if key != "nvjet_gemm_128x256":
            return detail
        (seen,) = detail.variants
        unsurveyed = replace(seen, variant=replace(seen.variant, op=None, likely_ops=LIKELY_OPS))
        seen = replace(seen, row=replace(seen.row, key="seen"), variant=replace(seen.variant, op=UP))
        return replace(detail, variants=(unsurveyed, seen))
