"""An image classifier in training under torch.compile: Inductor's fused kernels between cuDNN's and cuBLAS's.

    mage-tui run recordings/compiled_model.py

It is sized for a data-centre card. Without CUDA it trains a tiny model on the CPU, which takes a C++ compiler.
"""

import argparse
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

CLASSES = 16


@dataclass(frozen=True)
class Sizes:
    image: int
    stem: tuple[int, ...]
    """The channels after each convolution; the last is the width of the blocks."""
    blocks: int
    batch: int


GPU_SIZES = Sizes(image=128, stem=(64, 128, 384), blocks=4, batch=768)
CPU_SIZES = Sizes(image=8, stem=(8,), blocks=1, batch=16)


class GatedBlock(nn.Module):
    """Run eagerly, the norm, the gate and the sum each cross memory. Inductor fuses them with their neighbours."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gate, value = self.up(self.norm(x)).chunk(2, dim=-1)
        return x + self.down(functional.silu(gate) * value)


class Classifier(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.stem = nn.Sequential()
        width = 3
        for channels in sizes.stem:
            convolution = nn.Conv2d(width, channels, kernel_size=3, stride=2, padding=1, bias=False)
            self.stem.extend([convolution, nn.BatchNorm2d(channels), nn.GELU()])
            width = channels
        self.blocks = nn.Sequential(*(GatedBlock(width) for _ in range(sizes.blocks)))
        self.head = nn.Linear(width, CLASSES)

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Returns the loss, so that it is compiled with the rest."""
        patches = self.stem(images).flatten(2).transpose(1, 2)
        return functional.cross_entropy(self.head(self.blocks(patches).mean(dim=1)), labels)


def tinted_noise(tints: torch.Tensor, sizes: Sizes) -> tuple[torch.Tensor, torch.Tensor]:
    """A batch in which each class is noise with a tint of its own."""
    labels = torch.randint(CLASSES, (sizes.batch,), device=tints.device)
    noise = torch.randn(sizes.batch, sizes.image, sizes.image, 3, device=tints.device)
    # Channels come last in memory, which is the layout that cuDNN's tensor-core kernels read.
    return (noise + tints[labels, None, None]).permute(0, 3, 1, 2), labels


def show_progress(done: int, steps: int, loss: float) -> None:
    filled = 30 * done // steps
    bar = f"\x1b[32m{'#' * filled}\x1b[90m{'-' * (30 - filled)}\x1b[0m"
    print(
        f"\r{bar} step {done}/{steps}  loss \x1b[36m{loss:6.3f}\x1b[0m", end="\n" if done == steps else "", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=220)
    steps = parser.parse_args().steps
    torch.manual_seed(0)
    on_gpu = torch.cuda.is_available()
    device, sizes = ("cuda", GPU_SIZES) if on_gpu else ("cpu", CPU_SIZES)

    with torch.device(device):
        model = Classifier(sizes).to(memory_format=torch.channels_last)
        tints = torch.randn(CLASSES, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    compiled = torch.compile(model, fullgraph=True)
    print(f"Compiling for {torch.cuda.get_device_name() if on_gpu else 'the CPU'}; this takes a while", flush=True)

    for step in range(1, steps + 1):
        images, labels = tinted_noise(tints, sizes)
        with torch.autocast(device, torch.bfloat16, enabled=on_gpu):
            loss = compiled(images, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        # Reading the loss waits for the GPU, so it is not done at every step.
        if step % 10 == 0 or step == steps:
            show_progress(step, steps, loss.item())


if __name__ == "__main__":
    main()
