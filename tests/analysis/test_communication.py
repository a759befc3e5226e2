"""Communication is known by its kernels' names, whoever wrote them."""

import pytest
from importers.traces import launch, write_trace

from mage_tui.analysis.names.short_names import kind_of

DISPATCH = "void deep_ep::internode::dispatch<false, 8>(int4*)"
VLLM = "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(vllm::RankData*)"
NCCL = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


@pytest.mark.parametrize(
    "name",
    [
        *(DISPATCH, VLLM, NCCL),
        "void deep_ep::internode_ll::combine<(bool)1, (int)7168>(void *)",
        "void deep_ep::legacy::intranode::notify_dispatch<8>(int const*)",
        "void dpsk::ep::internode::dispatch_ll<true, 3>(void*)",
        "void hybrid_ep::device_sync_kernel<4>(unsigned int*)",
        "EpCombineIntraNodeKernel_bf16",
        "void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int, int)",
        "nvshmemi_proxy_rma_entrypoint_blocking(void*)",
        "ncclDevKernel_Generic_1",
        "mscclKernel_Sum_hip_bfloat16_Simple_false(ncclDevComm*, mscclAlgo*, mscclWork*)",
        "void sglang::all_reduce_1shot_push<8>(int)",
        "void quickreduce::allreduce_prototype_twoshot<int>(int)",
        "_ZN5aiter26cross_device_reduce_2stageIDF16bLi8ELb0EEEvPNS_8RankDataE",
        "_ZN5aiter10ar_ll_gfx9IDF16bLi2ELi256EEEvPKPT_S2_PKS1_miPjm",
        "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<__nv_bfloat16, 8>(int)",
        "void flashinfer::trtllm_mnnvl_allreduce::oneshotAllreduceFusionKernel<8>(int)",
        "void tensorrt_llm::kernels::moeA2ADispatchKernel<8>(int const*)",
        "void (anonymous namespace)::multimem_all_gather_kernel<16>(char*)",
        "void (anonymous namespace)::two_shot_all_reduce_kernel_inplace<c10::BFloat16, 16, 8>(int)",
        "c10d::symmetric_memory::barrier_kernel(unsigned int**, int, int, int, unsigned long)",
        "void userbuffers_fp16_sum_inplace_gpu_rw_ag<2>(int, void**)",
        "kuserbuffers_pushrecv(int, int)",
    ],
)
def test_collectives_are_communication(name):
    assert kind_of(name) == "communication"


@pytest.mark.parametrize(
    "name",
    [
        "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float> >(int)",
        "void at::native::_scatter_gather_elementwise_kernel<128, 8>(int)",
        "void cublasLt::splitKreduce_kernel<32, 16, int, float>(int)",
        "void block_all_reduce_sum_f32_f32_kernel<256>(float*, float*, int)",
        "void mlx::core::cu::all_reduce<float, float>(float*)",
        "void cdpsk::ep::CUB_200200_900_NS::DeviceScanKernel<int>(int)",
        "void dpsk::gemm::fp8_gemm_kernel<128>(int)",
        "void phi::funcs::VectorizedBroadcastKernel<float>(int)",
        "void softmax<AllReduceOp>(AllReduceParams)",
        "void c10d::checkForNaN<float>(float*, unsigned long)",
        *("_fwd_kernel_ep_gather", "moe_dispatch_kernel", "combine_kernel", "scatter_reduce_kernel"),
        *("small_reduce_kernel", "matmul_reduce_scatter_kernel", "triton_poi_fused_all_reduce_0"),
    ],
)
def test_kernels_that_only_sound_like_them_are_not(name):
    assert kind_of(name) != "communication"


@pytest.mark.parametrize(
    ("name", "compute_us", "advice"),
    [
        (DISPATCH, 900, "Send less: keep expert parallelism within a node"),
        (VLLM, 100, "Send less: use fewer tensor-parallel ranks"),
        (NCCL, 3000, "Overlap it: smaller DDP buckets"),
        (NCCL, 0, "Send less: no_sync()"),
    ],
)
def test_one_rank_that_mostly_communicates_is_told_so(cli, tmp_path, name, compute_us, advice):
    events = []
    for number in range(40):
        start_us = number * (compute_us + 3000)
        events += launch("gemm", start_us, compute_us) if compute_us else []
        events += launch(name, start_us + compute_us + 0.5, 2999, grid=[20, 1, 1])
    report = cli.report(write_trace(tmp_path / "rank0.json", events))
    (finding,), (rank,) = report["findings"], report["communication"]
    assert (finding["rule"], finding["at_stake_us"]) == ("exposed-communication", rank["exposed_us"])
    assert rank["exposed_us"] == rank["communication_us"] >= 35 * 2999
    assert finding["advice"].startswith(advice)
    assert "all ranks together" in finding["advice"]
