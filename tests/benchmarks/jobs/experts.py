"""Trains layers of a mixture of experts, each token going to two of them."""

import torch
from harness import DEVICE, FIXED, TINY, Meter, take_gpu
from torch import nn
from torch.nn import functional

FIX = r"synchroni[sz]|grouped|\bbmm\b|batch (the|these|them)"
TOKENS, WIDTH, EXPERTS = (64, 16, 4) if TINY else (16384, 512, 48)
CHOSEN = 2


class LoopedExperts(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH, bias=False), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH, bias=False))
            for _ in range(EXPERTS)
        )

    def forward(self, x, gates, choices):
        mixed = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(choices == number)  # at fault
            output = expert(x[rows]) * gates[rows, ranks, None]  # at fault
            mixed.index_add_(0, rows, output)  # at fault
        return mixed


class BatchedExperts(nn.Module):
    """Each expert takes up to 1.5 times its share of the tokens. The rest go to a spare slot, and are dropped."""

    def __init__(self):
        super().__init__()
        self.up = nn.Parameter(torch.randn(EXPERTS, WIDTH, 2 * WIDTH) * 0.02)
        self.down = nn.Parameter(torch.randn(EXPERTS, 2 * WIDTH, WIDTH) * 0.02)

    def forward(self, x, gates, choices):
        capacity = 3 * TOKENS * CHOSEN // (2 * EXPERTS)
        experts, order = choices.flatten().sort()
        places = torch.arange(len(order), device=x.device) - torch.searchsorted(experts, experts)
        fits, spare, rows = places < capacity, EXPERTS * capacity, order // CHOSEN
        slots = torch.where(fits, experts * capacity + places, spare)
        inputs = x.new_zeros(spare + 1, WIDTH).index_copy(0, slots, x.index_select(0, rows))[:spare]
        outputs = functional.gelu(inputs.view(EXPERTS, capacity, WIDTH) @ self.up) @ self.down
        scales = gates.flatten().index_select(0, order) * fits
        picked = outputs.flatten(0, 1).index_select(0, slots.clamp(max=spare - 1))
        return torch.zeros_like(x).index_add(0, rows, picked * scales[:, None])


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.router = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, EXPERTS, bias=False)
        self.mixture = BatchedExperts() if FIXED else LoopedExperts()

    def forward(self, x):
        normed = self.norm(x)
        scores, choices = self.router(normed).topk(CHOSEN)
        return x + self.mixture(normed, scores.softmax(-1), choices)


take_gpu()
with torch.device(DEVICE):
    model = nn.Sequential(Layer(), Layer()).bfloat16()
optimizer, meter = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True), Meter()
for _ in range(16):
    inputs, targets = torch.randn(2, TOKENS, WIDTH, device=DEVICE, dtype=torch.bfloat16)
    loss = functional.mse_loss(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    meter.step()
meter.report(matmul_flops=None if FIXED else 2 * 6 * TOKENS * WIDTH * (CHOSEN * 4 * WIDTH + EXPERTS))
