import pytest
import torch
from twins import DEVICE, assert_near, on_a_gpu, randn

import mage_tui
from mage_tui.bench.op_cases import plain_attention


def exact(*each):
    return plain_attention(*(tensor.double() for tensor in each))


def test_a_prompt_and_then_token_by_token(dtype):
    q, k, v = (randn(2, 23, heads, 24, dtype=dtype).transpose(1, 2) for heads in (6, 2, 2))
    cache, results = mage_tui.KVCache(2, 2, 23, 24, dtype=dtype, device=DEVICE), []
    for span in (slice(0, 19), slice(19, 19), slice(19, 20), slice(20, 21), slice(21, 23)):
        cache.append(k[:, :, span], v[:, :, span])
        results.append(cache.attend(q[:, :, span]))
    assert_near(torch.cat(results, 2), exact(q, k, v), 3)
    assert cache.lengths.tolist() == [23, 23]


@pytest.mark.parametrize("length", [1, 65, 1500])
def test_keys_that_are_shared_out_are_merged(length, launches):
    q, k, v = randn(1, 4, 1, 32), randn(1, 1, length, 32), randn(1, 1, length, 32)
    cache = mage_tui.KVCache(1, 1, 1500, 32, dtype=torch.float32, device=DEVICE)
    cache.append(k, v)
    assert_near(cache.attend(q), exact(q, k, v), 3)
    assert launches[-1][0] == "decode_merge"


def test_each_sequence_has_its_own_length_and_sees_nothing_beyond():
    q, k, v = randn(2, 2, 1, 16), randn(2, 2, 10, 16), randn(2, 2, 10, 16)
    k[0, :, 3:9] = v[0, :, 3:9] = torch.nan
    cache = mage_tui.KVCache(2, 2, 10, 16, dtype=torch.float32, device=DEVICE)
    cache.append(k[:, :, :9], v[:, :, :9])
    cache.lengths[0] = 3
    cache.append(k[:, :, 9:], v[:, :, 9:])
    result, kept = cache.attend(q), [0, 1, 2, 9]
    assert_near(result[:1], exact(q[:1], k[:1, :, kept], v[:1, :, kept]), 3)
    assert_near(result[1:], exact(q[1:], k[1:], v[1:]), 3)


def test_a_full_cache_refuses_until_there_is_room():
    cache, k = mage_tui.KVCache(1, 1, 4, 8, dtype=torch.float32, device=DEVICE), randn(1, 1, 3, 8)
    cache.append(k, k)
    with pytest.raises(ValueError, match="3 more do not fit, with 3 of 4 used"):
        cache.append(k, k)
    cache.lengths.sub_(2)
    cache.append(k, k)
    assert torch.equal(cache.keys[:, :, 1:], k)
    cache.reset()
    with pytest.raises(ValueError, match="3 queries, but 0 keys"):
        cache.attend(k)


def test_compiled_code_that_overflows_gets_nan_and_harms_no_neighbour():
    cache = mage_tui.KVCache(2, 1, 3, 16, dtype=torch.float32, device=DEVICE)
    tokens = randn(2, 1, 3, 16)
    cache.lengths[0] = 1

    @torch.compile(fullgraph=True, backend="inductor" if DEVICE == "cuda" else "aot_eager")
    def step(token):
        cache.append(token, token)
        return cache.attend(token)

    *_, last = (step(token.clone()) for token in tokens.split(1, 2))
    assert last[0].isnan().all()
    assert_near(last[1:], exact(tokens[1:, :, 2:], tokens[1:], tokens[1:]), 3)
    with pytest.raises(ValueError, match="3 more do not fit"):
        cache.append(tokens, tokens)


@on_a_gpu
def test_one_graph_decodes_every_token():
    tokens = randn(2, 2, 600, 64, dtype=torch.bfloat16)
    cache, token, graph = mage_tui.KVCache(2, 2, 600, 64), tokens[:, :, :1].clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        cache.append(token, token)
        result = cache.attend(token)
    results = []
    for each in tokens.split(1, 2):
        token.copy_(each)
        graph.replay()
        results.append(result.clone())
    assert_near(torch.cat(results, 2), exact(tokens, tokens, tokens), 3)
