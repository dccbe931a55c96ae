"""Models whose predictions are known without training, and what their intervals hold."""

import torch


def logistic(loss, centre, spread):
    """The logits of a logistic distribution of the standardised target."""
    centre, spread = torch.broadcast_tensors(torch.as_tensor(centre).float(), torch.as_tensor(spread).float())
    return (centre[..., None] - loss.binner.edges) / spread[..., None]


def logistic_noise(*shape):
    return torch.rand(shape).logit(eps=1e-7)


def trained(loss, x, y, *, steps=300, **row):
    """A small network with the loss's own head, after full-batch training."""
    net = torch.nn.Sequential(torch.nn.Linear(x.shape[-1], 16), torch.nn.SiLU(), loss.make_head(16))
    optimizer = torch.optim.Adam(net.parameters(), 0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(net(x), y, **row).backward()
        optimizer.step()
        schedule.step()
    return net.requires_grad_(False)


def inside(interval, y):
    return ((interval[0] <= y) & (y <= interval[1])).double()


def sampling_error(share, *sizes):
    """Three and a half standard errors of a share that was set on one sample and measured on another."""
    return 3.5 * (share * (1 - share) * sum(1 / size for size in sizes)) ** 0.5
