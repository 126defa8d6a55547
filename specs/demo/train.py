"""Makes `run/last.pt`. It needs torch; building the release does not."""

from pathlib import Path

import torch
from torch import nn

STEPS = 500

torch.manual_seed(0)
layers = [nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)]
model = nn.DataParallel(nn.Sequential(*layers))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
x = torch.linspace(-3, 3, 200).unsqueeze(1)
for _ in range(STEPS):
    optimizer.zero_grad()
    nn.functional.mse_loss(model(x), x.sin()).backward()
    optimizer.step()

checkpoint = {"step": STEPS, "state_dict": model.state_dict(), "optimizer": optimizer.state_dict()}
torch.save(checkpoint, Path(__file__).parent / "run/last.pt")
