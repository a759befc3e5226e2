"""LoRA on a bf16 model, with adapters in fp32, as PEFT makes them by default."""

import torch
from harness import FIXED, TINY, Meter, take_gpu
from language_model import llama, tokens
from peft import LoraConfig, get_peft_model

FIX = r"autocast_adapter_dtype|(fp32|float32).*(bf16|bfloat16)|(bf16|bfloat16).*(fp32|float32)"
BATCH, LENGTH = (2, 16) if TINY else (8, 1024)

take_gpu()
config = LoraConfig(r=16, target_modules="all-linear", lora_dropout=0.05)
model = get_peft_model(llama(4), config, autocast_adapter_dtype=not FIXED).train()  # at fault
optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=1e-4, fused=True)
meter = Meter()
for _ in range(16):
    ids = tokens(BATCH, LENGTH)
    loss = model(input_ids=ids, labels=ids, use_cache=False).loss  # at fault
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    meter.step()
meter.report()
