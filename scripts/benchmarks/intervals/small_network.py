"""The network and the training that the benchmarks of hard targets give every method."""

from copy import deepcopy

import torch
from torch import nn

WIDTH = 64


def train(head, x, batch_loss, validation_error=None, *, steps=1500, lr=3e-3):
    """An MLP with `head`, with the weights that had the least `validation_error(network)`, or else the last.

    `batch_loss(outputs, rows)` is given the outputs for some rows of `x`, and their indices.
    """
    network = nn.Sequential(nn.Linear(x.shape[1], WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU(), head)
    optimizer = torch.optim.AdamW(network.parameters(), lr, fused=True)
    schedule, best = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps), (torch.inf, network)
    for step, rows in enumerate(torch.randint(len(x), (steps, 128)), 1):
        optimizer.zero_grad()
        batch_loss(network(x[rows]), rows).backward()
        optimizer.step()
        schedule.step()
        if validation_error is not None and step % (steps // 30) == 0:
            with torch.no_grad():
                if (error := validation_error(network)) < best[0]:
                    best = error, deepcopy(network)
    return best[1].requires_grad_(False)
