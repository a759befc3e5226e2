import gzip
import json
import sqlite3
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mage_tui.analysis.names.short_names import kind_of, short_name

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"
NATIVE = "at::native::"
HIDDEN = "at::native::(anonymous namespace)::"


def vectorized(functor: str) -> str:
    array = "std::array<char*, 3ul>"
    return f"void {NATIVE}vectorized_elementwise_kernel<4, {functor}, {array} >(int, {functor}, {array})"


def dispatched(function: str, parameters: str) -> str:
    scope = "{lambda()#1}::operator()() const::{lambda()#4}::operator()() const"
    return f"{NATIVE}{function}(at::TensorIteratorBase&)::{scope}::{{lambda({parameters})#1}}"


def strided(functor: str) -> str:
    loop = f"{NATIVE}gpu_kernel_impl_nocast<{functor} >(at::TensorIteratorBase&, {functor} const&)::{{lambda(int)#1}}"
    return f"void {NATIVE}elementwise_kernel<128, 2, {loop}>(int, {loop})"


def reduced(operation: str) -> str:
    reduction = f"{NATIVE}ReduceOp<float, {operation}, unsigned int, float, 4, 4>"
    return f"void {NATIVE}reduce_kernel<512, 1, {reduction} >({reduction})"


def foreach(functors: str) -> str:
    return f"void {HIDDEN}multi_tensor_apply_kernel<{HIDDEN}TensorListMetadata<2>, {HIDDEN}{functors}>(int)"


def scatter_gather(scatters: str, reduction: str) -> str:
    return (
        f"void {NATIVE}_scatter_gather_elementwise_kernel<128, 8, {NATIVE}_cuda_scatter_gather_internal_kernel"
        f"<{scatters}, float, long>::operator()<{NATIVE}{reduction}>(at::TensorIterator&)::{{lambda(int)#1}}>(int)"
    )


MUL = f"{NATIVE}binary_internal::MulFunctor<float>"
SUM = f"{NATIVE}sum_functor<float, float, float>::operator()(at::TensorIterator&)::{{lambda(float, float)#1}}"
SHORT_NAMES = {
    "add<float>": vectorized(f"{NATIVE}CUDAFunctor_add<float>"),
    "add_scalar<long>": vectorized(f"{NATIVE}CUDAFunctorOnSelf_add<long>"),
    "fill<uint8>": vectorized(f"{NATIVE}FillFunctor<unsigned char>"),
    "mul<float>": vectorized(f"{NATIVE}BinaryFunctor<float, float, float, {MUL} >"),
    "mul_scalar<float>": vectorized(f"{NATIVE}AUnaryFunctor<float, float, float, {MUL} >"),
    "gelu<bf16>": vectorized(dispatched("GeluCUDAKernelImpl", "c10::BFloat16")),
    "gelu_backward<half>": vectorized(dispatched("GeluBackwardCUDAKernelImpl", "c10::Half, c10::Half")),
    "bfloat16_copy<float>": vectorized(dispatched("bfloat16_copy_kernel_cuda", "float")),
    "where<long>": vectorized(dispatched("where_kernel_impl", "bool, long, long")),
    "copy<float> strided": strided(dispatched("direct_copy_kernel_cuda", "float")),
    "copy<long> cast": f"void {NATIVE}unrolled_elementwise_kernel<{dispatched('direct_copy_kernel_cuda', 'long')}, 4, "
    f"{NATIVE}memory::LoadWithCast<1> >(int)",
    "sum<float>": reduced(f"{NATIVE}func_wrapper_t<float, {SUM}>"),
    "mean<float>": reduced(f"{NATIVE}MeanOps<float, float, float, float>"),
    "normal<float>": f"void {HIDDEN}distribution_elementwise_grid_stride_kernel<float, 4, {NATIVE}normal_and_transform"
    f"<float, float, at::CUDAGeneratorImpl*, {dispatched('normal_kernel', 'float')}>(int)::{{lambda(int)#2}}>(long)",
    "foreach_add<float>": foreach("BinaryOpListAlphaFunctor<float, 2, 2, 0>, std::plus<float>, float"),
    "foreach_mul_scalar<float>": foreach("BinaryOpScalarFunctor<float, 1, 1, 0>, std::multiplies<float>, float"),
    "foreach_addcdiv<float>": foreach("PointwiseOpScalarListFunctor<float, 3, 3, 0>, std::divides<float> "),
    "foreach_sqrt<float>": foreach(f"UnaryOpFunctor<float, 2, 1, 1>, {NATIVE}Sqrt<float> "),
    "foreach_lp_norm<float>": foreach(f"LpNormFunctor<float, ({NATIVE}NormType)1, float, 1, 1, 0>, float*, int"),
    "fused_adam<float>": foreach(f"FusedAdamMathFunctor<float, 4, ({NATIVE}ADAM_MODE)1, false>, float const*, double"),
    "gather<float>": scatter_gather("false", "TensorAssign"),
    "scatter_add<float>": scatter_gather("true", "ReduceAdd"),
    "cunn_LogSoftMaxForward<float>": f"void {HIDDEN}cunn_SoftMaxForward<4, float, {HIDDEN}LogSoftMaxForwardEpilogue>()",
    "flash_fwd_kernel<bf16>": "void flash::flash_fwd_kernel<Traits<64, false, cutlass::bfloat16_t>, true>(Params)",
    "fmha_cutlassF_f32_aligned_64x64_rf_sm80": "fmha_cutlassF_f32_aligned_64x64_rf_sm80(Attention<float>::Params)",
    "FlashAttnFwdSm90<half>": "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90"
    "<flash::Mainloop<2, cutlass::half_t, float> > > >(Params)",
    "cutlass_80_gemm_bf16_128x64_32x6_nn": "void cutlass::Kernel2"
    "<cutlass_80_tensorop_bf16_s16816gemm_bf16_128x64_32x6_nn_align8>(Params)",
    "cutlass_80_s1688gemm_64x64_16x6_tn_align1": "void cutlass::Kernel2"
    "<cutlass_80_tensorop_s1688gemm_64x64_16x6_tn_align1>(Params)",
    "sm90_xmma_gemm_tf32_nt_128x256x32": "sm90_xmma_gemm_f32f32_tf32f32_f32_nt_n_tilesize128x256x32_"
    "warpgroupsize2x1x1_execute_segment_k_off_kernel__5x_cublas",
    "sm90_xmma_wgrad_bf16_64x64x64": "sm90_xmma_wgrad_indexed_implicit_gemm_bf16bf16_bf16f32_f32_nhwckrsc_nhwc_"
    "tilesize64x64x64_warpgroupsize1x1x1_g1_execute_segment_k_off_kernel__5x_cudnn",
    "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_NNT": "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_NNT",
    "cudnn_sdpa_sm90_fprop_f16_64x128x64_4x1x1": "cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7_"
    "64x128x64_4x1x1_cga1x1x1_kernel0_0",
    "gemvx<float>": "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, int, float, Params<float> >(P)",
    "DeviceScanKernel": "void cub::CUB_200_NS::DeviceScanKernel<cub::Policy<long>::Policy900, long*, long>(int)",
    "nccl_AllReduce_Sum_f32_RING_LL": "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
    "saxpy": "saxpy(int, float, float const*, float*)",
    "transpose<float,32,true>": "void demo::transpose<float, (int)32, (bool)1>(T1 *, const T1 *)",
    "reduce_kernel<256>": "void reduce_kernel<256u>(float*)",
    "kernel": "kernel(float*)",
    "scale": "_Z5scalePfi",
    "Softmax": "_ZN7ck_tile6kentryILi1ENS_7SoftmaxIfEEEEvv",
}


@pytest.mark.parametrize("expected", SHORT_NAMES)
def test_short_name(expected):
    assert short_name(SHORT_NAMES[expected]) == expected


def test_both_demanglers_give_one_name():
    nvidia = (
        "void at::native::vectorized_elementwise_kernel<(int)4, at::native::<unnamed>::silu_kernel("
        "at::TensorIteratorBase &)::[lambda() (instance 1)]::operator ()() const::[lambda(float) (instance 1)], "
        "std::array<char *, (unsigned long)2>>(int, T2, T3)"
    )
    assert short_name(nvidia) == short_name(vectorized(dispatched("silu_kernel", "float"))) == "silu<float>"


@pytest.mark.parametrize(
    "name",
    [
        "_attn_fwd",
        "_Zero_kernel",
        "größe",
        "Memcpy HtoD (Pinned -> Device)",
        "triton_red_fused__to_copy_add_native_layer_norm_native_layer_norm_backward_12",
    ],
)
def test_chosen_names_stay_whole(name):
    assert short_name(name) == name


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)", "communication"),
        ("void rcclGenericKernel<2, false>(ncclDevComm*)", "communication"),
        ("void nvshmemi_proxy_rma_entrypoint<1>(void*)", "communication"),
        ("_Z21ncclDevKernel_GenericP11ncclDevComm", "communication"),
        ("pack(ncclDevComm*)", "library"),
        ("triton_poi_fused_add_0", "inductor"),
        ("triton_tem_fused_mm_3", "inductor"),
        ("triton_", "inductor"),
        ("triton_permute", "library"),
        (SHORT_NAMES["add<float>"], "library"),
        ("", "library"),
    ],
)
def test_kind(name, kind):
    assert kind_of(name) == kind


PIECES = [*"<>(),* ", "::", "void ", "at::", "_Z", "N", "4", "float", "lambda", "Kernel2", "enable_sm", "true"]
PIECES += ["reduce_kernel", "multi_tensor_apply_kernel", "_scatter_gather_elementwise_kernel", "ReduceOp"]


@given(st.text() | st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_has_a_name(text):
    assert short_name(text)
    assert kind_of(text) in ("library", "inductor", "communication")


def test_a_name_cut_anywhere_has_a_name():
    for name in SHORT_NAMES.values():
        assert all(short_name(name[:length]) for length in range(0, len(name), 3))


@pytest.mark.parametrize(
    "prefix", ["", "_ZN", "void at::reduce_kernel<", "cutlass_", "sm90_xmma_a_", "Cijk_Aijk_Bijk_"]
)
@pytest.mark.parametrize("piece", ["ReduceOp<", "(", "a", "A", "1", "a ", "_MT1", "s111"])
def test_huge_names_are_quick(prefix, piece):
    started = time.process_time()
    assert short_name(prefix + piece * 200_000)
    assert time.process_time() - started < 1


def sample_names() -> set[str]:
    names = set()
    for path in SAMPLES.rglob("*.sqlite"):
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
            query = "select value from StringIds where id in (select demangledName from CUPTI_ACTIVITY_KIND_KERNEL)"
            names.update(name for (name,) in database.execute(query))
    for path in SAMPLES.rglob("*.json*"):
        trace = json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
        names.update(event["name"] for event in trace.get("traceEvents", ()) if event.get("cat") == "kernel")
    return names


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the sample profiles are absent")
def test_real_names_come_out_short_and_distinct():
    names = sample_names()
    shortened = Counter(map(short_name, names))
    assert len(names) > 70
    assert max(map(len, shortened.keys() - names)) <= 48
    assert len(shortened) >= 0.85 * len(names)
    assert not [name for name in shortened if "::" in name or "lambda" in name or "elementwise" in name]


def test_a_symbol_too_long_to_demangle_is_named_by_its_class_not_its_namespace():
    symbol = "_ZN17cutlass__5x_cudnn6KernelINS_4conv6kernel23ImplicitGemmConvolutionINS1_11threadblock" + "x" * 1100
    assert short_name(symbol) == "ImplicitGemmConvolution"
