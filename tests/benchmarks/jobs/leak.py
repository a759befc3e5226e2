"""Collects each step's predictions for an accuracy at the end, and runs out of memory before it."""

import torch
from harness import FIXED, TINY, Meter, take_gpu
from language_model import llama, tokens, training_flops

FIX = r"leak|grows"
FAILS = True
BATCH, LENGTH = (2, 16) if TINY else (8, 1024)

take_gpu()
if not TINY:
    # The same 24 GiB on any GPU, so that the end comes after about 30 steps.
    torch.cuda.set_per_process_memory_fraction(min(24 * 2**30 / torch.cuda.mem_get_info()[1], 1.0))
model = llama(2).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
meter, predictions = Meter(), []
try:
    for _ in range(20 if FIXED or TINY else 60):
        ids = tokens(BATCH, LENGTH)
        output = model(ids, labels=ids, use_cache=False)  # at fault
        output.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        predictions.append(output.logits.argmax(-1) if FIXED else output.logits.detach())  # at fault
        meter.step()
finally:
    meter.report(matmul_flops=training_flops(model, BATCH, LENGTH))
