"""Greedy decoding of one request at a time with `generate()`, which launches each small kernel from Python."""

import torch
from harness import FIXED, TINY, Meter, take_gpu
from language_model import GraphedDecoder, llama, tokens

FIX = r"CUDA graph|reduce-overhead|cache_implementation"
PROMPT, NEW = (8, 4) if TINY else (64, 64)

take_gpu()
# Or each new length would cost a plan, which is another job's mistake.
torch.backends.cuda.enable_cudnn_sdp(False)
torch.set_grad_enabled(False)
model, meter = llama(8).eval(), Meter()
options = {"min_new_tokens": NEW, "max_new_tokens": NEW, "do_sample": False, "pad_token_id": 0}
decoder = GraphedDecoder(model, 1, PROMPT + NEW) if FIXED else None
for _ in range(4):
    prompt = tokens(1, PROMPT)
    if FIXED:
        answer = [decoder.prefill(prompt).argmax(-1)]
        answer.extend(decoder.decode(answer[-1]).argmax(-1) for _ in range(NEW - 1))
    else:
        model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)  # at fault
    meter.step()
meter.report(warm_up=1, steps_per_mark=NEW)
