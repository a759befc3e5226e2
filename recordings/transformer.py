"""A small GPT in training, in plain PyTorch: cuBLAS, fused attention, ATen's own kernels and AdamW.

    mage-tui run recordings/transformer.py

It is sized for a data-centre card. Without CUDA it trains a tiny model on the CPU.
"""

import argparse
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torch.profiler import record_function


@dataclass(frozen=True)
class Sizes:
    vocabulary: int
    context: int
    width: int
    heads: int
    layers: int
    batch: int


GPU_SIZES = Sizes(vocabulary=16384, context=1024, width=1024, heads=16, layers=6, batch=32)
CPU_SIZES = Sizes(vocabulary=128, context=16, width=32, heads=2, layers=2, batch=4)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.projection = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.query_key_value(self.attention_norm(x)).chunk(3, dim=-1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.width)
        self.positions = nn.Parameter(0.02 * torch.randn(sizes.context, sizes.width))
        self.blocks = nn.Sequential(*(Block(sizes.width, sizes.heads) for _ in range(sizes.layers)))
        self.head = nn.Sequential(nn.LayerNorm(sizes.width), nn.Linear(sizes.width, sizes.vocabulary, bias=False))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.embedding(tokens) + self.positions))


def counting_batches(count: int, sizes: Sizes) -> torch.Tensor:
    """Sequences that count up from a random token: enough of a pattern for the loss to fall."""
    starts = torch.randint(sizes.vocabulary, (count, sizes.batch, 1))
    return (starts + torch.arange(sizes.context + 1)) % sizes.vocabulary


def train_step(model: Gpt, optimizer: torch.optim.Optimizer, tokens: torch.Tensor) -> torch.Tensor:
    with record_function("forward"), torch.autocast(tokens.device.type, torch.bfloat16):
        logits = model(tokens[:, :-1])
        loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    with record_function("backward"):
        loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def show_progress(done: int, steps: int, loss: float) -> None:
    filled = 30 * done // steps
    bar = f"\x1b[32m{'#' * filled}\x1b[90m{'-' * (30 - filled)}\x1b[0m"
    print(
        f"\r{bar} step {done}/{steps}  loss \x1b[36m{loss:6.3f}\x1b[0m", end="\n" if done == steps else "", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100)
    steps = parser.parse_args().steps
    torch.manual_seed(0)
    on_gpu = torch.cuda.is_available()
    device, sizes = ("cuda", GPU_SIZES) if on_gpu else ("cpu", CPU_SIZES)

    with torch.device(device):
        model = Gpt(sizes)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    batches = counting_batches(64, sizes)
    if on_gpu:
        # A copy from pinned memory joins the queue; one from ordinary memory makes the host wait.
        batches = batches.pin_memory()
    parameters = sum(parameter.numel() for parameter in model.parameters())
    print(f"Training {parameters:,} parameters on {torch.cuda.get_device_name() if on_gpu else 'the CPU'}", flush=True)

    for step in range(1, steps + 1):
        loss = train_step(model, optimizer, batches[step % len(batches)].to(device, non_blocking=True))
        # Reading the loss waits for the GPU, so it is not done at every step.
        if step % 5 == 0 or step == steps:
            show_progress(step, steps, loss.item())


if __name__ == "__main__":
    main()
