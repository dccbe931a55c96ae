"""The contenders on the eleven tables. Each is a head and a loss on the features of the same backbone."""

from functools import partial

import torch
from coral_pytorch import losses as coral_pytorch
from coral_pytorch.layers import CoralLayer
from hl_gauss_pytorch import HLGaussLoss
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_coral import CoralLoss, CrpsLoss, MixtureHead

LEVELS = torch.arange(1, 20) / 20
LEARNING_RATE = 3e-3


def pinball(quantiles: Tensor, target: Tensor) -> Tensor:
    """The mean pinball loss of `quantiles` `[N, 19]` at `LEVELS`."""
    errors = target[:, None] - quantiles
    return torch.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean()


class Method(nn.Module):
    """Built from the training targets and the number of features. Calling it on features and targets gives the loss."""

    def predict(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The means `[N]` and the quantiles `[N, 19]`, in the target's units."""
        raise NotImplementedError


class Ours(Method):
    def __init__(self, target: Tensor, width: int, head=None, loss=CrpsLoss) -> None:
        super().__init__()
        self.loss = loss()
        self.head = head(width, self.loss.num_classes) if head else self.loss.make_head(width)
        binner = self.loss.fit_binner(target)
        if isinstance(self.head, MixtureHead):
            self.head.init_from_binner(binner, LEARNING_RATE)  # as BinnerWarmup does
        elif hasattr(self.head, "init_from_binner"):
            self.head.init_from_binner(binner)

    def forward(self, features, target):
        return self.loss(self.head(features), target)

    def predict(self, features):
        prediction = self.loss.decode(self.head(features))
        return prediction.value, prediction.quantile(LEVELS.tolist()).T


class Regression(Method):
    """One number for the standardised target, which stands for the mean and for every quantile."""

    def __init__(self, target: Tensor, width: int, criterion=F.mse_loss, outputs: int = 1) -> None:
        super().__init__()
        self.head, self.criterion = nn.Linear(width, outputs), criterion
        self.std, self.mean = torch.std_mean(target)

    def forward(self, features, target):
        return self.criterion(self.head(features).squeeze(1), (target - self.mean) / self.std)

    def predict(self, features):
        quantiles = self.standardised_quantiles(self.head(features)) * self.std + self.mean
        return quantiles.mean(1), quantiles

    def standardised_quantiles(self, outputs: Tensor) -> Tensor:
        return outputs.sort(1).values.expand(-1, len(LEVELS))


class Gaussian(Regression):
    def __init__(self, target: Tensor, width: int) -> None:
        super().__init__(target, width, self.likelihood, outputs=2)

    def likelihood(self, outputs, target):
        return F.gaussian_nll_loss(outputs[:, 0], target, (F.softplus(outputs[:, 1]) + 1e-3).square())

    def standardised_quantiles(self, outputs):
        return outputs[:, :1] + (F.softplus(outputs[:, 1:]) + 1e-3) * torch.special.ndtri(LEVELS)


class HlGauss(Method):
    """100 even bins, with the smoothing that Farebrother et al. recommend, and room for it at both ends."""

    def __init__(self, target: Tensor, width: int, log: bool = False) -> None:
        super().__init__()
        self.shift = 0 if target.min() > 0 else 1 - target.min()
        self.encode = (lambda y: (y + self.shift).log()) if log else (lambda y: y)
        self.decode = (lambda y: y.exp() - self.shift) if log else (lambda y: y)
        low, high = self.encode(target).aminmax()
        settings = {"sigma_to_bin_ratio": 0.75, "clamp_to_range": True, "warn_out_of_range": False}
        self.loss = HLGaussLoss(low - 0.03 * (high - low), high + 0.03 * (high - low), 100, **settings)
        self.head = nn.Linear(width, 100)

    def forward(self, features, target):
        return self.loss(self.head(features), self.encode(target))

    def predict(self, features):
        probs, support = self.head(features).softmax(1), self.loss.support
        label, fraction = _locate_levels(probs)
        return probs @ self.decode(self.loss.centers), self.decode(support[label].lerp(support[label + 1], fraction))


class Classifier(Method):
    """A peer that knows only labels. Inside a class, it is given the distribution of that class's training targets."""

    def __init__(self, target: Tensor, max_classes: int) -> None:
        super().__init__()
        self.targets, distinct = target.sort().values, target.unique()
        quantiles = target.quantile(torch.arange(1, max_classes) / max_classes, interpolation="lower").unique()
        self.edges = distinct[:-1] if len(distinct) <= max_classes else quantiles[quantiles < distinct[-1]]
        self.counts = self.labels(target).bincount()
        self.means = self.labels(target).bincount(target) / self.counts

    def labels(self, target: Tensor) -> Tensor:
        return torch.bucketize(target, self.edges)

    def predict(self, features):
        probs = self.probabilities(self.head(features))
        label, fraction = _locate_levels(probs)
        last = self.counts.cumsum(0)[label] - 1
        return probs @ self.means, self.targets[last - ((1 - fraction) * (self.counts[label] - 1)).round().long()]


class CoralPytorch(Classifier):
    def __init__(self, target: Tensor, width: int, corn: bool) -> None:
        super().__init__(target, 50 if corn else 16)
        self.corn, num_classes = corn, len(self.counts)
        self.head = nn.Linear(width, num_classes - 1) if corn else CoralLayer(width, num_classes)

    def forward(self, features, target):
        if self.corn:
            return coral_pytorch.corn_loss(self.head(features), self.labels(target), len(self.counts))
        return coral_pytorch.coral_loss(self.head(features), (target[:, None] > self.edges).float())

    def probabilities(self, logits):
        above = logits.sigmoid().cumprod(1) if self.corn else logits.sigmoid().sort(1, descending=True).values
        return F.pad(above, (1, 0), value=1) - F.pad(above, (0, 1))


class Dlordinal(Classifier):
    def __init__(self, target: Tensor, width: int, name: str) -> None:
        from dlordinal import losses

        super().__init__(target, 16)
        k, entropy = len(self.counts), nn.CrossEntropyLoss()
        self.head = nn.Linear(width, k)
        self.loss = {
            "EMD": lambda: losses.EMDLoss(k),
            "CDW-CE": lambda: losses.CDWCELoss(k, alpha=1),
            "weighted kappa": lambda: losses.WKLoss(k, use_logits=True),
            "SLACE": lambda: losses.SLACELoss(1.0, k),
            "triangular": lambda: losses.TriangularLoss(entropy, k),
            "geometric": lambda: losses.GeometricLoss(entropy, k),
        }[name]()

    def forward(self, features, target):
        return self.loss(self.head(features), self.labels(target))

    def probabilities(self, logits):
        return logits.softmax(1)


def _locate_levels(probs: Tensor) -> tuple[Tensor, Tensor]:
    """The class in which each of `LEVELS` falls, and how far into it."""
    below = probs.cumsum(1)
    label = torch.searchsorted(below, LEVELS.expand(len(probs), -1).contiguous()).clamp(max=probs.shape[1] - 1)
    return label, (1 - (below.gather(1, label) - LEVELS) / probs.gather(1, label)).clamp(0, 1)


RECIPE, MSE, QUANTILES = "MixtureHead, CrpsLoss", "MSE regression", "quantile regression"
OURS = {
    RECIPE: Ours,
    "MixtureHead, CoralLoss by width": partial(
        Ours,
        head=MixtureHead,
        loss=partial(CoralLoss, 64, bins="tails", threshold_weights="width"),
    ),
    "CoralHead, CoralLoss": partial(Ours, loss=CoralLoss),
}
PEERS = {
    MSE: Regression,
    "L1 regression": partial(Regression, criterion=F.l1_loss),
    "Gaussian likelihood": Gaussian,
    QUANTILES: partial(Regression, criterion=pinball, outputs=len(LEVELS)),
    "hl-gauss-pytorch": HlGauss,
    "hl-gauss-pytorch, log target": partial(HlGauss, log=True),
    "coral-pytorch, CORAL": partial(CoralPytorch, corn=False),
    "coral-pytorch, CORN": partial(CoralPytorch, corn=True),
}
DLORDINAL = {
    f"dlordinal, {name}": partial(Dlordinal, name=name)
    for name in ("EMD", "CDW-CE", "weighted kappa", "SLACE", "triangular", "geometric")
}
