"""A ResNet-50 whose JPEGs are decoded in the training process."""

import io

import numpy as np
import torch
from harness import DEVICE, FIXED, TINY, Meter, take_gpu
from PIL import Image
from torchvision.models import resnet50

FIX = r"num_workers|more workers"
STEPS = 16
BATCH, SIDE = (2, 32) if TINY else (128, 224)


class Photos(torch.utils.data.Dataset):
    def __init__(self):
        coarse = np.random.default_rng(0).integers(256, size=(28, 28, 3), dtype=np.uint8)
        file = io.BytesIO()
        Image.fromarray(coarse).resize((SIDE + 160, SIDE + 160)).save(file, "JPEG")
        self.jpeg = file.getvalue()

    def __len__(self):
        return STEPS * BATCH

    def __getitem__(self, index):
        corner = index % 160
        photo = Image.open(io.BytesIO(self.jpeg)).crop((corner, corner, corner + SIDE, corner + SIDE))  # at fault
        return torch.from_numpy(np.array(photo)), index % 1000  # at fault


model = resnet50()
take_gpu()
workers = (2 if TINY else 6) if FIXED else 0
loader = torch.utils.data.DataLoader(Photos(), BATCH, num_workers=workers, pin_memory=FIXED)  # at fault
model.to(DEVICE, memory_format=torch.channels_last)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
meter, losses = Meter(), []
for pixels, labels in loader:  # at fault
    images = pixels.to(DEVICE, non_blocking=True).permute(0, 3, 1, 2) / 255
    with torch.autocast(DEVICE, torch.bfloat16, enabled=not TINY):
        loss = torch.nn.functional.cross_entropy(model(images), labels.to(DEVICE, non_blocking=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    meter.step()
meter.report()
