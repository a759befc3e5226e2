"""Fine-tunes timm's ViT-B/16."""

import timm
import torch
from harness import DEVICE, FIXED, TINY, Meter, take_gpu

FIX = r"autocast|mixed precision|bf16|bfloat16"
OTHER_FIXES = r"TF32|float32_matmul_precision"
BATCH, SIDE, DEPTH = (2, 32, 1) if TINY else (48, 224, 8)

model = timm.create_model("vit_base_patch16_224", img_size=SIDE, depth=DEPTH, num_classes=100)
take_gpu()
model.to(DEVICE)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
criterion = torch.nn.CrossEntropyLoss(label_smoothing=0.1)
images, labels = torch.randn(BATCH, 3, SIDE, SIDE, device=DEVICE), torch.randint(100, (BATCH,), device=DEVICE)
meter = Meter()
for _ in range(16):
    with torch.autocast(DEVICE, torch.bfloat16, enabled=FIXED):  # at fault
        logits = model(images)  # at fault
        loss = criterion(logits, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    meter.step()

width, patches = model.embed_dim, (SIDE // 16) ** 2
blocks = 6 * DEPTH * (patches + 1) * (12 * width**2 + 2 * (patches + 1) * width)
meter.report(matmul_flops=BATCH * (blocks + 4 * patches * 3 * 16**2 * width))
