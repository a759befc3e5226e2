"""Hugging Face's Trainer pads each batch to another length, and cuDNN's attention plans anew for each."""

import tempfile

import torch
from harness import FIXED, TINY, Meter, take_gpu
from language_model import VOCABULARY, llama
from transformers import Trainer, TrainerCallback, TrainingArguments

FIX = r"enable_cudnn_sdp|sdpa_kernel|pad_to_multiple_of|bucket"
STEPS, BATCH = 16, 4


def pad(examples):
    ids = torch.nn.utils.rnn.pad_sequence(examples, batch_first=True, padding_value=0)  # at fault
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": ids.masked_fill(ids == 0, -100)}


class Timing(TrainerCallback):
    def on_step_end(self, *_, **__):
        meter.step()


take_gpu()
if FIXED:
    torch.backends.cuda.enable_cudnn_sdp(False)
lengths = torch.randint(*((4, 24) if TINY else (300, 1400)), (STEPS * BATCH,)).tolist()
examples = [torch.randint(1, VOCABULARY, (length,)) for length in lengths]
meter = Meter()
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        output_dir=folder,
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        bf16=not TINY,
        use_cpu=TINY,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        remove_unused_columns=False,
    )
    trainer = Trainer(llama(4), arguments, train_dataset=examples, data_collator=pad, callbacks=[Timing()])
    trainer.train()  # at fault
meter.report()
