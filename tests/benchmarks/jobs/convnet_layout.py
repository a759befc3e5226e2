"""A ResNet-50 under autocast, in the default memory layout."""

import torch
from harness import DEVICE, FIXED, TINY, Meter, take_gpu
from torchvision.models import resnet50

FIX = r"channels_last"
BATCH, SIDE = (2, 32) if TINY else (128, 224)

model = resnet50()  # at fault
take_gpu()
model.to(DEVICE, memory_format=torch.channels_last if FIXED else torch.contiguous_format)  # at fault
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
images, labels = torch.randn(BATCH, 3, SIDE, SIDE, device=DEVICE), torch.randint(1000, (BATCH,), device=DEVICE)
meter = Meter()
for _ in range(20):
    with torch.autocast(DEVICE, torch.bfloat16, enabled=not TINY):
        logits = model(images)  # at fault
        loss = torch.nn.functional.cross_entropy(logits, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    meter.step()
meter.report()
