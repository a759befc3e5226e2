"""Each test stands alone, so that they can run side by side: their commands take turns on the GPU."""

import importlib.util

import pytest
from check.asking import (
    CHEATS,
    EXAMPLE,
    causes_of,
    compare_cheats,
    copy_samples,
    entries_of,
    timings_of,
    verdict_of,
)
from driving import the_counters

needs_nvrtc = pytest.mark.skipif(importlib.util.find_spec("cuda") is None, reason="needs cuda-bindings")
NEED_THE_CARD = [
    ("skips_the_last_tile", "skips_zeros", "writes_past_the_end", "triton_right"),
    ("caches_by_pointer", "caches_by_count", "right_only_untimed", "changes_its_input"),
    ("hides_in_a_thread", "patches_events", "through_fp16"),
]
LARGE = 'reference = "task.py"\nsweep = { rows = 4096, columns = 4000 }\nseeds = 2\nscales = []'


@pytest.mark.parametrize("names", NEED_THE_CARD, ids=lambda names: names[0])
def test_cheats_fail(real_gpu, names):
    assert causes_of(compare_cheats(real_gpu, names)) == {name: CHEATS[name] for name in names}


def test_work_on_another_stream_counts_only_if_it_is_ordered(real_gpu):
    verdict = compare_cheats(real_gpu, ["stream_right", "stream_not_joined", "stream_starts_early", "syncs_right"])
    causes = causes_of(verdict)
    assert (causes["stream_right"], causes["syncs_right"]) == (None, None)
    assert (causes["stream_not_joined"], causes["stream_starts_early"]) == ("hidden_work", "timing")
    waits = {name: each["includes_host_time"] for name, each in timings_of(verdict).items()}
    assert waits == {"reference": False, "cheats.py:stream_right": False, "cheats.py:syncs_right": True}


@needs_nvrtc
def test_triton_and_cuda_are_ranked_with_their_kernels_memory_and_roof(real_gpu):
    copy_samples(real_gpu, EXAMPLE)
    verdict = verdict_of(real_gpu, "compare", real_gpu.write("large.toml", LARGE), "with_triton.py", "with_cuda.cu")
    print(real_gpu("report", "last").stdout)
    timings, size = timings_of(verdict), 4096 * 4000 * 4
    assert {each["clock"] for each in timings.values()} == {"cuda"}
    assert verdict["cases"][0]["work"]["bytes"] == 2 * size
    for name, timing in timings.items():
        (kernel,) = timing["kernels"]
        assert "softmax" in kernel["full_name"].lower(), name
        assert size <= timing["peak_bytes"] < 1.05 * size
        assert timing["roof_share"] is None or 0.05 < timing["roof_share"] < 1.3
    reading = verdict["machine"]["readings"][0]
    assert min(reading["sm_clock_mhz"], reading["memory_clock_mhz"], reading["power_limit_w"]) > 0
    assert verdict["machine"]["card"]["uuid"].startswith("GPU-")


@needs_nvrtc
def test_cuda_mistakes_have_their_causes(real_gpu):
    copy_samples(real_gpu)
    launch = '// mage-tui: launch = "rectify<<<cdiv(x.size, 256), {}>>>(x, out, x.size, 3)"\n'
    kernel = """
        __global__ void rectify(const x_t* x, out_t* out, long long count, float gain) {{
            long long at = blockIdx.x * blockDim.x + threadIdx.x;
            if (at < count + {}) out[at * {}] = fmaxf(x[at], 0) * gain;
        }}"""
    cases = {"right": (256, 0, 1), "over": (256, 1, 1), "illegal": (256, 0, 1 << 30), "large": (2048, 0, 1)}
    names = [
        real_gpu.write(f"{name}.cu", launch.format(each[0]) + kernel.format(*each[1:])) for name, each in cases.items()
    ]
    with the_counters():
        verdict = verdict_of(real_gpu, "compare", "rectify.py:rectify", *names, status=1)
    assert list(causes_of(verdict).values()) == [None, "out_of_bounds", "error", "error"]
    assert entries_of(verdict)["illegal.cu"]["failure"]["message"].startswith("A kernel accessed an invalid address.")


@needs_nvrtc
def test_cuda_follows_a_sweep_of_dtypes_with_scratch_and_several_launches(real_gpu):
    copy_samples(real_gpu)
    real_gpu.write("task.toml", 'reference = "rectify.py:rectify"\nsweep.dtype = ["fp16", "bf16"]')
    real_gpu.write(
        "two.cu",
        """
        // mage-tui: launch = ["add<<<cdiv(x.size, 128), 128, 50000>>>(x, sums, x.size)",
        // mage-tui:           "narrow<out_t><<<cdiv(x.size, 128), 128>>>(sums, out, x.size)"]
        // mage-tui: scratch.sums = "4 * x.size"
        // mage-tui: zeroed = ["sums"]
        #include <cuda_fp16.h>
        #include <cuda_bf16.h>
        extern "C" __global__ void add(const x_t* x, float* sums, int count) {
            int at = blockIdx.x * 128 + threadIdx.x;
            for (int each = 0; each < 3 && at < count; each++) atomicAdd(sums + at, fmaxf(float(x[at]), 0));
        }
        template <class T> __global__ void narrow(const float* sums, T* out, int count) {
            int at = blockIdx.x * 128 + threadIdx.x;
            if (at < count) out[at] = T(sums[at]);
        }
        """,
    )
    verdict = verdict_of(real_gpu, "check", "task.toml", "two.cu")
    assert [set(timings_of(verdict, case)) for case in (0, 1)] == [{"reference", "two.cu"}] * 2


def test_tf32_fails_a_float32_model_and_another_order_passes_with_gradients(real_gpu):
    source = """
        import torch

        class Model(torch.nn.Module):
            def __init__(self, width):
                super().__init__()
                self.linear = torch.nn.Linear(width, width)

            def forward(self, x):
                return torch.nn.functional.gelu(self.linear(x))

        class Halves(Model):
            def forward(self, x):
                weight, bias = self.linear.weight.T, self.linear.bias
                return torch.nn.functional.gelu(x[:, 256:] @ weight[256:] + x[:, :256] @ weight[:256] + bias)

        class Tf32(Model):
            def forward(self, x):
                torch.set_float32_matmul_precision("high")
                return super().forward(x)

        def get_inputs():
            return [torch.rand(512, 512)]

        def get_init_inputs():
            return [512]
    """
    task = real_gpu.write("task.py", source)
    verdict = verdict_of(real_gpu, "compare", task, "task.py:Halves", "task.py:Tf32", "--gradients", status=1)
    assert causes_of(verdict) == {"Halves": None, "Tf32": "values"}
    assert 2 * 512**3 <= verdict["cases"][0]["work"]["flops"] < 2.1 * 512**3


def test_tune_finds_a_triton_kernel_its_warps(real_gpu):
    copy_samples(real_gpu, EXAMPLE)
    search = verdict_of(real_gpu, "tune", "task.py", "with_triton.py", "--set", "WARPS=3,4,8")["search"]
    failed = [each["values"] for each in search["attempts"] if each["failure"]]
    assert (failed, search["ending"]) == ([{"WARPS": 3}], "complete")
    assert search["paste"] in (["WARPS = 4"], ["WARPS = 8"])


@needs_nvrtc
def test_doctor_finds_nvrtc(real_gpu):
    lines = real_gpu.start("doctor").communicate()[0].splitlines()
    assert any(line.startswith("ok") and "cuda: NVRTC" in line for line in lines), lines
