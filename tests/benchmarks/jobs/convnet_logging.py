"""A ResNet-50 that reads statistics of each parameter back at every step."""

import torch
from harness import DEVICE, FIXED, TINY, Meter, take_gpu
from torchvision.models import resnet50

FIX = r"\.item\(|synchroni[sz]"
BATCH, SIDE = (2, 32) if TINY else (128, 224)

model = resnet50()
take_gpu()
model.to(DEVICE, memory_format=torch.channels_last)
parameters = list(model.parameters())
optimizer = torch.optim.SGD(parameters, lr=1e-3, momentum=0.9)
images, labels = torch.randn(BATCH, 3, SIDE, SIDE, device=DEVICE), torch.randint(1000, (BATCH,), device=DEVICE)
meter, log = Meter(), []
for _ in range(20):
    with torch.autocast(DEVICE, torch.bfloat16, enabled=not TINY):
        loss = torch.nn.functional.cross_entropy(model(images), labels)
    optimizer.zero_grad()
    loss.backward()
    watched = [each.detach() for each in parameters] + [each.grad for each in parameters]
    if FIXED:
        log.append(torch.stack(torch._foreach_norm(watched)))
    else:
        log.append([torch.linalg.vector_norm(each).item() for each in watched])  # at fault
    optimizer.step()
    meter.step()
meter.report()
