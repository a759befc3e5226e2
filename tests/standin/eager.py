"""Makes PyTorch's CPU ops launch on the stand-in: a kernel of the op's name, with a block for each element."""

import torch
from standin import cuda
from torch.utils._python_dispatch import TorchDispatchMode


def survey_cpu():
    cuda.init()
    if surveyor := cuda.surveyor():
        surveyor.watch_cpu()


class Launching(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if not function.is_view and isinstance(result, torch.Tensor) and "empty" not in function.__name__:
            cuda.launch(function._opname, 1000 + result.numel(), (result.numel(), 1, 1))
        return result
