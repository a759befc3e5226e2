"""Matrix products from a module, its backward pass, a thread and torch.compile, each of its own size."""

import os
import threading

import torch

DEVICE = "cuda"
if "STANDIN_LIBRARIES" in os.environ:
    from standin import cuda, eager

    def two_kernels(left, right, out=None):
        cuda.launch("split_k", 30_000)
        cuda.launch("reduce_k", 10_000)
        result = (left[:, :, None] * right).sum(1)
        return result if out is None else out.copy_(result)

    library = torch.library.Library("aten", "IMPL")
    for overload in ("mm", "mm.out"):
        library.impl(overload, two_kernels, "CPU")
    eager.survey_cpu()
    DEVICE = "cpu"

layer = torch.nn.Linear(64, 128, bias=False, device=DEVICE, dtype=torch.bfloat16)


def ones(rows):
    return torch.ones(rows, 64, device=DEVICE, dtype=torch.bfloat16)


def train():
    result = layer(ones(32))  # trained
    result.sum().backward()


@torch.inference_mode()
def serve():
    layer(ones(48))  # served


@torch.compile(fullgraph=True)  # compiled
def project(x, weight):
    return x @ weight.T


for _ in range(3):
    train()
    project(ones(80), layer.weight.detach())
    thread = threading.Thread(target=serve)
    thread.start()
    thread.join()
if DEVICE == "cpu":
    cuda.synchronize()
