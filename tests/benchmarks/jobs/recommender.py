"""Trains a recommender: embeddings of users and items, and an MLP that predicts clicks."""

import torch
from harness import DEVICE, FIXED, TINY, Meter, take_gpu
from torch import nn

FIX = r"sparse"
OTHER_FIXES = r"fused=True"
BATCH, USERS, ITEMS = (32, 500, 100) if TINY else (8192, 10_000_000, 2_000_000)
WIDTH, HIDDEN = 64, 512


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = nn.Embedding(USERS, WIDTH, sparse=FIXED)  # at fault
        self.items = nn.Embedding(ITEMS, WIDTH, sparse=FIXED)  # at fault
        self.mlp = nn.Sequential(
            nn.Linear(3 * WIDTH, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1)
        )

    def forward(self, users, items):
        user, item = self.users(users), self.items(items)  # at fault
        return self.mlp(torch.cat([user, item, user * item], 1)).squeeze(1)


take_gpu()
torch.set_float32_matmul_precision("high")
with torch.device(DEVICE):
    model = Recommender()
if FIXED:
    tables = [model.users.weight, model.items.weight]
    optimizers = [torch.optim.SparseAdam(tables), torch.optim.Adam(model.mlp.parameters())]
else:
    optimizers = [torch.optim.Adam(model.parameters())]  # at fault
meter = Meter()
for _ in range(30):
    users, items = (torch.randint(count, (BATCH,), device=DEVICE) for count in (USERS, ITEMS))
    clicks = ((users + items) % 7 == 0).float()
    loss = nn.functional.binary_cross_entropy_with_logits(model(users, items), clicks)
    model.zero_grad()
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()  # at fault
    meter.step()
meter.report(matmul_flops=None if FIXED else 6 * BATCH * HIDDEN * (3 * WIDTH + HIDDEN + 1))
