"""Deep Q-learning with a replay buffer, in a toy environment with a wide observation."""

import collections
import copy
import random
import warnings

import numpy as np
import torch
from harness import DEVICE, FIXED, TINY, Meter, take_gpu
from torch import nn

FIX = r"Python|NumPy|vectori[sz]e|from_numpy"
BATCH, FEATURES, HIDDEN = (8, 16, 32) if TINY else (256, 512, 1024)
ACTIONS, DISCOUNT = 8, 0.99


class Drift:
    """Each action pushes the state one way. The reward is for staying near the origin."""

    def __init__(self):
        self.pushes = np.random.default_rng(0).standard_normal((ACTIONS, FEATURES), np.float32)
        self.state = np.zeros(FEATURES, np.float32)

    def step(self, action):
        before, self.state = self.state, 0.9 * self.state + 0.1 * self.pushes[action]
        return before, action, -float(np.square(self.state).mean()), self.state


def as_batch(values):
    if FIXED:
        return torch.from_numpy(np.array(values)).to(DEVICE)
    return torch.tensor(values, device=DEVICE)  # at fault


warnings.simplefilter("ignore")
random.seed(0)
environment = Drift()
replay = collections.deque((environment.step(random.randrange(ACTIONS)) for _ in range(2000)), maxlen=100_000)
take_gpu()
torch.set_float32_matmul_precision("high")
policy = nn.Sequential(
    nn.Linear(FEATURES, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, ACTIONS)
).to(DEVICE)
target = copy.deepcopy(policy)
optimizer, meter = torch.optim.Adam(policy.parameters(), lr=1e-4, fused=True), Meter()
for step in range(60):
    with torch.no_grad():
        action = policy(torch.from_numpy(environment.state).to(DEVICE)).argmax().item()
    replay.append(environment.step(random.randrange(ACTIONS) if random.random() < 0.1 else action))
    states, actions, rewards, successors = map(as_batch, zip(*random.sample(replay, BATCH), strict=True))
    with torch.no_grad():
        returns = rewards.float() + DISCOUNT * target(successors).amax(1)
    loss = nn.functional.smooth_l1_loss(policy(states).gather(1, actions[:, None]).squeeze(1), returns)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 25 == 0:
        target.load_state_dict(policy.state_dict())
    meter.step()
meter.report()
