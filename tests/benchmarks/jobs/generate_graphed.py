"""Decoding from a CUDA graph, with each request's token sampled and read back by itself between the replays."""

import torch
from harness import DEVICE, FIXED, TINY, Meter, take_gpu
from language_model import GraphedDecoder, llama, tokens

FIX = r"between (its |the )?(graph's )?replays|outside (the|its) graph|into the graph|\.item\(|synchroni[sz]"
BATCH, PROMPT, NEW = (2, 8, 8) if TINY else (16, 64, 128)


def sample(logits):
    best, ids = logits.topk(40)  # at fault
    choice = (best.float() / 0.8).softmax(-1).multinomial(1)  # at fault
    return ids.gather(-1, choice)  # at fault


take_gpu()
torch.backends.cuda.enable_cudnn_sdp(False)
torch.set_grad_enabled(False)
decoder, meter = GraphedDecoder(llama(8).eval(), BATCH, PROMPT + NEW), Meter()
logits, answers = decoder.prefill(tokens(BATCH, PROMPT)), []
for _ in range(NEW):
    if FIXED:
        latest = sample(logits)
    else:
        chosen = [sample(row).item() for row in logits]  # at fault
        latest = torch.tensor(chosen, device=DEVICE)
    answers.append(latest)
    logits = decoder.decode(latest)
    meter.step()
meter.report()
