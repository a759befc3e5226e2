"""Fine-tuning with gradient checkpointing, in a small part of the GPU's memory."""

import torch
from harness import FIXED, TINY, Meter, take_gpu
from language_model import llama, tokens, training_flops

FIX = r"checkpointing|recomput"
OTHER_FIXES = r"torch\.compile|rms_norm|Liger"
BATCH, LENGTH = (2, 16) if TINY else (8, 1024)

take_gpu()
model = llama(6).train()
if not FIXED:
    model.gradient_checkpointing_enable({"use_reentrant": False})  # at fault
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
meter = Meter()
for _ in range(16):
    ids = tokens(BATCH, LENGTH)
    loss = model(ids, labels=ids, use_cache=False).loss  # at fault
    loss.backward()  # at fault
    optimizer.step()
    optimizer.zero_grad()
    meter.step()
meter.report(matmul_flops=training_flops(model, BATCH, LENGTH))
