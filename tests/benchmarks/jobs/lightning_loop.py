"""Trains a text classifier with Lightning."""

import gc

import lightning
import torch
from harness import FIXED, TINY, Meter, take_gpu
from torch import nn

FIX = r"gc\.collect|garbage|empty_cache"
BATCH, LENGTH, WIDTH, LAYERS = (2, 8, 64, 1) if TINY else (128, 256, 768, 4)
STEPS, VOCABULARY, CLASSES = 14, 8000, 8


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, CLASSES)
        layer = nn.TransformerEncoderLayer(WIDTH, WIDTH // 64, 4 * WIDTH, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, LAYERS, enable_nested_tensor=False)

    def forward(self, ids):
        return self.head(self.encoder(self.embedding(ids)).mean(1))

    def training_step(self, batch, _index):
        ids, labels = batch
        loss = nn.functional.cross_entropy(self(ids), labels)
        self.log("loss", loss)
        return loss

    def on_train_batch_end(self, *_):
        if not FIXED:
            gc.collect()  # at fault
            torch.cuda.empty_cache()  # at fault
        meter.step()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-4, fused=True)


model = Classifier()
ids, labels = torch.randint(VOCABULARY, (STEPS * BATCH, LENGTH)), torch.randint(CLASSES, (STEPS * BATCH,))
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(ids, labels), BATCH, pin_memory=not TINY)
take_gpu()
meter = Meter()
trainer = lightning.Trainer(
    accelerator="cpu" if TINY else "cuda",
    devices=1,
    precision="bf16-mixed",
    max_epochs=1,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model, loader)
meter.report(matmul_flops=6 * BATCH * LENGTH * LAYERS * (12 * WIDTH**2 + 2 * LENGTH * WIDTH))
