"""Tells communication kernels by their names: those of the libraries, and the collectives that engines write."""

import re
from collections.abc import Sequence

_LIBRARIES = re.compile(
    r"^(?:[nr]ccl|msccl)(?:x|pp)?(?:_|$)|nvshmem|rocshmem|^k?userbuffers"
    # DeepEP, as it is released and as DeepSeek runs it, and its relatives.
    r"|^(?:deep_ep|hybrid_ep|internode(?:_ll)?|intranode)$|^dpsk ep "
    r"|^(?:symmetric_memory|intra_node_comm|quickreduce|moe_comm)$"
)
_COLLECTIVES = re.compile(
    r"(?<![a-z])(?:all_?reduce|all_?gather|reduce_?scatter|all_?(?:to|2)_?all|a2a|cross_device|multimem|lamport"
    # NVSHMEM's collectives, MORI's and AITER's kernels, and DeepEP's handshakes.
    r"|(?:barrier|sync|broadcast|fcollect|rdxn)_on_stream_kernel|ep_(?:dispatch|combine)_(?:intra|inter)_node|ar_ll_gfx"
    r"|notify_dispatch|cached_notify)"
)
_WITHIN_ONE_GPU = re.compile(r"(?<![a-z])(?:warp|wave|block|cta|cluster|grid|dsmem)_all_?(?:reduce|gather)|^mlx ")
"""Tutorials and MLX also say all-reduce for a sum over threads, or over a whole array."""
_PRODUCT = re.compile(r"gemm|matmul")
"""A matrix product that also sends its result is there for the product."""
_EXPERTS = re.compile(r"dispatch|combine|notify|a2a|all_?(?:to|2)_?all", re.IGNORECASE)


def is_communication(words: Sequence[str]) -> bool:
    """`words` are the kernel's namespaces and its own name, without its arguments.

    Reduce, gather, scatter, broadcast, dispatch and combine count for nothing alone, since ordinary kernels use them.
    """
    plain = [re.sub(r"(?<=[a-z])(?=[A-Z])", "_", word).lower() for word in words if word != "void"]
    whole = " ".join(plain)
    if any(map(_LIBRARIES.search, (*plain, whole))):
        return True
    return bool(_COLLECTIVES.search(whole)) and not (_WITHIN_ONE_GPU.search(whole) or _PRODUCT.search(whole))


def is_all_to_all(name: str) -> bool:
    """Whether a communication kernel of this short name exchanges tokens, as between experts."""
    return _EXPERTS.search(name) is not None
