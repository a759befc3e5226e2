"""A Llama with random weights, and a way to decode it from a CUDA graph."""

import torch
from harness import DEVICE, TINY
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

WIDTH, VOCABULARY = (64, 512) if TINY else (2048, 32000)


def llama(layers):
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=4 * WIDTH,
        num_hidden_layers=2 if TINY else layers,
        num_attention_heads=4 if TINY else 32,
        num_key_value_heads=2 if TINY else 8,
    )
    with torch.device(DEVICE):
        return LlamaForCausalLM(config).bfloat16()


def tokens(batch, length):
    return torch.randint(VOCABULARY, (batch, length), device=DEVICE)


def training_flops(model, batch, length):
    """Three products for each linear layer, and half of attention's, since it is causal."""
    weights = sum(each.weight.numel() for each in model.modules() if isinstance(each, torch.nn.Linear))
    return 6 * batch * length * (weights + model.config.num_hidden_layers * length * WIDTH)


class GraphedDecoder:
    """Call `prefill`, and then `decode` for each token. Both return logits. Use it under torch.no_grad()."""

    def __init__(self, model, batch, longest):
        self.model, self.cache = model, StaticCache(config=model.config, max_cache_len=longest)
        self.slots = torch.arange(longest, device=DEVICE)
        self.position = torch.zeros(1, dtype=torch.long, device=DEVICE)
        self.latest = tokens(batch, 1)
        for _ in range(2):
            self.forward(self.latest)
        if not TINY:
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.logits = self.forward(self.latest)

    def forward(self, ids):
        positions = self.position + self.slots[: ids.shape[1]]
        visible = (self.slots <= positions[:, None]).expand(len(ids), 1, -1, -1)
        self.position += ids.shape[1]
        return self.model(ids, visible, positions[None], self.cache, logits_to_keep=1).logits[:, -1]

    def prefill(self, prompt):
        self.cache.reset()
        self.position.zero_()
        return self.forward(prompt)

    def decode(self, latest):
        self.latest.copy_(latest.view(-1, 1))
        if TINY:
            return self.forward(self.latest)
        self.graph.replay()
        return self.logits
