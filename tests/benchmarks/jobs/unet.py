"""Trains a diffusion U-Net, and keeps a moving average of its weights."""

import torch
from harness import DEVICE, FIXED, TINY, Meter, take_gpu
from torch import nn
from torch.nn import functional

FIX = r"\.cpu\(|on the GPU|synchroni[sz]"
BATCH, SIDE, WIDTH = (2, 8, 32) if TINY else (64, 32, 128)
NOISE_LEVELS, DECAY = 1000, 0.999


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first = nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))
        self.second = nn.Sequential(nn.GroupNorm(32, outputs), nn.SiLU(), nn.Conv2d(outputs, outputs, 3, padding=1))
        self.time, self.skip = nn.Linear(4 * WIDTH, outputs), nn.Conv2d(inputs, outputs, 1)

    def forward(self, x, time):
        return self.skip(x) + self.second(self.first(x) + self.time(time)[:, :, None, None])


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.time = nn.Sequential(nn.Embedding(NOISE_LEVELS, WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.SiLU())
        self.stem, self.head = nn.Conv2d(4, WIDTH, 3, padding=1), nn.Conv2d(WIDTH, 4, 3, padding=1)
        self.down = nn.ModuleList(Block(WIDTH * a, WIDTH * b) for a, b in ((1, 1), (1, 2), (2, 4)))
        self.middle = Block(4 * WIDTH, 4 * WIDTH)
        self.up = nn.ModuleList(Block(WIDTH * a, WIDTH * b) for a, b in ((8, 4), (6, 2), (3, 1)))

    def forward(self, x, level):
        x, time, skips = self.stem(x), self.time(level), []
        for block in self.down:
            skips.append(block(x, time))
            x = functional.avg_pool2d(skips[-1], 2)
        x = self.middle(x, time)
        for block in self.up:
            x = block(torch.cat([functional.interpolate(x, scale_factor=2), skips.pop()], 1), time)
        return self.head(x)


model = UNet()
take_gpu()
model.to(DEVICE, memory_format=torch.channels_last)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
weights = [each.detach() for each in model.parameters()]
averages = [each.to(DEVICE if FIXED else "cpu", copy=True) for each in weights]
signal = (1 - torch.linspace(1e-4, 0.02, NOISE_LEVELS, device=DEVICE)).cumprod(0)[:, None, None, None]
latents, meter = torch.randn(BATCH, 4, SIDE, SIDE, device=DEVICE), Meter()
for _ in range(20):
    level, noise = torch.randint(NOISE_LEVELS, (BATCH,), device=DEVICE), torch.randn_like(latents)
    noisy = signal[level].sqrt() * latents + (1 - signal[level]).sqrt() * noise
    with torch.autocast(DEVICE, torch.bfloat16, enabled=not TINY):
        loss = functional.mse_loss(model(noisy, level), noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if FIXED:
        torch._foreach_lerp_(averages, weights, 1 - DECAY)
    else:
        for index, weight in enumerate(weights):
            averages[index] = DECAY * averages[index] + (1 - DECAY) * weight.cpu()  # at fault
    meter.step()
meter.report()
