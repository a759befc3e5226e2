"""`KVCache`: the keys and values of one attention layer, for generating. The kernels are in `decode_kernels.py`."""

import functools

import torch
from torch import Tensor

from mage_tui.kernels.arguments import BadArgument, check_alike, check_tensors
from mage_tui.kernels.attention import LONGEST, WIDEST_HEAD, check_heads, scale_for
from mage_tui.kernels.decode_kernels import cache_append, decode_merge, decode_parts
from mage_tui.kernels.operators import operator
from mage_tui.kernels.tiles import precision_for
from mage_tui.kernels.tuning import Choices, cdiv, config, gpu_of, padded

APPENDED_ROWS = 16
MOST_PARTS = 64
LEAST_KEYS_A_PART = 256
_PLAIN = Choices(config(4))


@functools.cache
def _decode_choices(rows: int, row_bytes: int) -> Choices:
    keys = min(64, 16384 // row_bytes)
    return Choices(config(4, 2, ROWS=rows, KEYS=keys), config(4, 1, ROWS=rows, KEYS=keys))


@torch.library.custom_op("mage_tui::cache_append", mutates_args=("keys", "values", "lengths"))
def _append(keys: Tensor, values: Tensor, lengths: Tensor, k: Tensor, v: Tensor) -> None:
    batch, heads, count, dim = k.shape
    if k.numel():
        blocks = cdiv(count, APPENDED_ROWS)
        _PLAIN.launch(
            cache_append,
            lambda _: (batch * heads * blocks,),
            keys=keys,
            values=values,
            k=(k, tuple(k.shape), k.stride()),
            v=(v, tuple(v.shape), v.stride()),
            lengths=lengths,
            sizes=tuple(keys.shape),
            strides=keys.stride(),
            blocks=blocks,
            ROWS=APPENDED_ROWS,
            DIM=padded(dim),
        )
        lengths.add_(count)


@operator(lambda q, *_: q.new_empty(q.shape))
def _decode(q: Tensor, keys: Tensor, values: Tensor, lengths: Tensor, scale: float) -> Tensor:
    out = q.new_empty(q.shape)
    if not q.numel():
        return out
    (batch, heads, query_count, dim), (_, key_heads, capacity, _) = q.shape, keys.shape
    group, tile_dim = heads // key_heads, padded(dim, 16)
    rows = 64 if group * query_count > 32 and tile_dim * q.itemsize <= 256 else 16
    programs = batch * key_heads * cdiv(group * query_count, rows)
    part_count = max(1, min(4 * gpu_of(q).sm_count // programs, capacity // LEAST_KEYS_A_PART, MOST_PARTS))
    log_sums = q.new_empty((batch * heads * query_count, part_count), dtype=torch.float32)
    parts = out if part_count == 1 else log_sums.new_empty((*log_sums.shape, dim))
    _decode_choices(rows, tile_dim * q.itemsize).launch(
        decode_parts,
        lambda _: (programs, part_count),
        q=q,
        keys=keys,
        values=values,
        lengths=lengths,
        parts=parts,
        log_sums=log_sums,
        scale=scale,
        sizes=tuple(keys.shape),
        strides=keys.stride(),
        q_strides=q.stride(),
        group=group,
        query_count=query_count,
        PRECISION=precision_for(q),
        DIM=tile_dim,
    )
    if part_count > 1:
        _PLAIN.launch(
            decode_merge,
            lambda _: (len(log_sums),),
            parts=parts,
            log_sums=log_sums,
            out=out,
            part_count=part_count,
            dim=dim,
            PARTS=padded(part_count),
            DIM=tile_dim,
        )
    return out


def _is_recorded(tensor: Tensor) -> bool:
    return torch.compiler.is_compiling() or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


class KVCache:
    """`append` new keys and values, then `attend` with their queries. No gradient flows through it.

    `lengths` is on the device, one for each sequence. Lower one in place to drop a prompt's padding or to take
    tokens back."""

    def __init__(
        self,
        batch: int,
        heads: int,
        capacity: int,
        dim: int,
        *,
        dtype: torch.dtype = torch.bfloat16,
        device: torch.device | str = "cuda",
    ) -> None:
        shape = (batch, heads, capacity, dim)
        if not all(isinstance(size, int) and size > 0 for size in shape) or dim > WIDEST_HEAD or capacity > LONGEST:
            limits = f"whole numbers above 0, with dim at most {WIDEST_HEAD} and capacity at most {LONGEST}"
            raise BadArgument(f"KVCache: batch, heads, capacity and dim are {shape}, and must be {limits}.")
        check_tensors("KVCache", cache=torch.empty(0, dtype=dtype, device=device))
        self.keys, self.values = (torch.zeros(shape, dtype=dtype, device=device) for _ in range(2))
        self.lengths = torch.zeros(batch, dtype=torch.int32, device=device)
        self._appended = 0
        self._grows_unseen = False
        """Compiled code or a graph appends too, so `_appended` is no bound on the lengths."""

    def append(self, k: Tensor, v: Tensor) -> None:
        """Both are (batch, heads, new tokens, dim)."""
        k, v = self._accept("KVCache.append", k=k, v=v)
        if k.dim() != 4 or k.shape != v.shape or (*k.shape[:2], self.keys.shape[2], k.shape[3]) != self.keys.shape:
            shapes = f"k is {tuple(k.shape)} and v {tuple(v.shape)}, but the cache is {tuple(self.keys.shape)}"
            raise BadArgument(f"KVCache.append: {shapes}. Only their length may differ from it.")
        if _is_recorded(k):
            self._grows_unseen = True
        else:
            self._make_sure_of_room(k.shape[2])
        _append(self.keys, self.values, self.lengths, k, v)

    def attend(self, q: Tensor, *, scale: float | None = None) -> Tensor:
        """Causal attention for q (batch, query heads, tokens, dim), which are the newest tokens of each sequence.

        Compiled code and graph replays cannot raise for a full cache. A sequence that overflowed there gives NaN.
        An empty one among others gives zeros."""
        (q,) = self._accept("KVCache.attend", q=q)
        check_heads("KVCache.attend", q, self.keys, self.values)
        if not (_is_recorded(q) or self._grows_unseen) and q.shape[2] > self._appended:
            self._appended = int(self.lengths.max())
            if q.shape[2] > self._appended:
                raise BadArgument(
                    f"KVCache.attend: {q.shape[2]} queries, but {self._appended} keys. Append the queries' keys first."
                )
        result: Tensor = _decode(
            q, self.keys, self.values, self.lengths, scale_for("KVCache.attend", q.shape[3], scale)
        )
        return result

    def reset(self) -> None:
        self.lengths.zero_()
        self._appended = 0

    def _accept(self, op: str, **given: Tensor) -> list[Tensor]:
        check_tensors(op, **given)
        if torch.is_grad_enabled() and any(each.requires_grad for each in given.values()):
            raise BadArgument(f"{op}: no gradient flows through a cache. Use torch.no_grad(), or flash_attention.")
        if torch.is_autocast_enabled(self.keys.device.type):
            given = {name: each.to(self.keys.dtype) for name, each in given.items()}
        check_alike(op, cache=self.keys, **given)
        return list(given.values())

    def _make_sure_of_room(self, count: int) -> None:
        capacity = self.keys.shape[2]
        if self._grows_unseen or self._appended + count > capacity:
            # Only now is it worth waiting for the device, where the lengths may have been lowered.
            self._appended = int(self.lengths.max())
            if self._appended + count > capacity:
                raise BadArgument(f"KVCache.append: {count} more do not fit, with {self._appended} of {capacity} used.")
        self._appended += count
