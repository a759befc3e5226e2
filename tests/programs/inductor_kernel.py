"""A kernel as Inductor writes it, through Inductor's own tuner and static launcher, on the stand-ins."""

import pickle
import sys

import torch
import triton
import triton.language as tl
from rig import ones
from standin import triton_driver
from torch._dynamo import device_interface, trace_rules
from torch._inductor.runtime import benchmarking, triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties

import mage_tui

NAME = "triton_poi_fused_neg_0"
fast_launches = 0


class StaticLauncher:
    _load_kernel = staticmethod(lambda *args: (None, 1, 18, 0))

    @staticmethod
    def _launch_kernel(function, x, y, z, warps, shared, types, args, stream):
        triton_driver.run(NAME, 1000 + args[0].numel(), (x, y, z), 32 * warps)


def fast_launcher(function, warps, *rest):
    def launch(x, y, z, stream, *args):
        global fast_launches
        fast_launches += 1
        StaticLauncher._launch_kernel(function, x, y, z, warps, 0, "", args, stream)

    return launch


def benchmark(self, fn, **options):
    triton_driver.Cache().zero_()
    fn()
    return 1.0


torch._C._StaticCudaLauncher, torch._C._FastCudaLauncher = StaticLauncher, fast_launcher
for name in ("current_device", "exchange_device", "maybe_exchange_device", "get_raw_stream", "synchronize"):
    setattr(device_interface.CudaInterface, name, staticmethod(lambda *args: 0))
triton_heuristics.triton_helpers.set_driver_to_gpu = lambda: None
type(benchmarking.benchmarker).benchmark = benchmark


@triton_heuristics.pointwise(
    size_hints={"x": 1 << 20},
    filename=__file__,
    triton_meta={
        "signature": {"in_ptr0": "*fp32", "out_ptr0": "*fp32", "xnumel": "i32", "XBLOCK": "constexpr"},
        "device": DeviceProperties("cuda", 0, 132, 90, major=9, warp_size=32),
        "constants": {},
        "configs": [{}],
    },
    inductor_meta={"grid_type": "Grid1D", "kernel_name": NAME, "mutated_arg_names": [], "force_disable_caches": True},
)
@triton.jit
def triton_poi_fused_neg_0(in_ptr0, out_ptr0, xnumel, XBLOCK: tl.constexpr):
    xindex = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    tl.store(out_ptr0 + xindex, -tl.load(in_ptr0 + xindex, xindex < xnumel), xindex < xnumel)


tuner = triton_poi_fused_neg_0
if "--descend" in sys.argv:
    tuner.inductor_meta["coordinate_descent_tuning"] = True
if "--pickled" in sys.argv:
    # As it comes from a compile worker, or from Inductor's cache.
    tuner.precompile(warm_cache_only=True)
    tuner.prepare_for_pickle()
    tuner = pickle.loads(pickle.dumps(tuner))
    tuner.precompile()


def launch_all():
    for rows in (2, 3, 2, 2):
        tuner.run(ones(rows, 100), ones(rows, 100), rows * 100, stream=0)


launch_all()
assert fast_launches == 3, "Inductor has lost its fast launcher"
if "--then-a-block" in sys.argv:
    with mage_tui.profile_triton():
        launch_all()
else:
    assert trace_rules.check_file(sys.modules["_mage_tui_agent.launch_site"].__file__).skipped
