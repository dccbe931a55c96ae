"""What `OrdinalMonitor` should log, from scipy and scikit-learn."""

import numpy as np
import torch
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.metrics import (
    accuracy_score,
    cohen_kappa_score,
    log_loss,
    mean_absolute_error,
    mean_pinball_loss,
    root_mean_squared_error,
)

from lightning_coral import CoralLoss, CornLoss

LEVELS = np.arange(2, 100, 4) / 100


def ordinal_scalars(binner, logits, target, mask=None, *, weight=None, corn=False, candidates=False, stage="val"):
    prediction = (CornLoss if corn else CoralLoss)(binner.num_classes, binner=binner).decode(logits.detach())
    logits, target = logits.detach().double().numpy(), target.double().numpy()
    valid = np.isfinite(target) if mask is None else np.isfinite(target) & mask.numpy()
    weight = np.ones(valid.sum()) if weight is None else weight.double().numpy()[valid]
    classes, counts = np.arange(binner.num_classes), binner.bin_counts.double().numpy()
    above = expit(logits).cumprod(-1) if corn else expit(logits)
    probs = -np.diff(above, prepend=1, append=0)
    value, label = probs @ binner.bin_means.double().numpy(), (above > 0.5).sum(-1)[valid]
    truth = np.digitize(target[valid], binner.edges.double().numpy(), right=True)

    quantiles = (
        prediction[torch.from_numpy(valid)].quantile(LEVELS.tolist()).numpy()
    )  # `test_prediction.py` checks these

    def loss_of(probs):
        if corn:
            return log_loss(truth, probs, labels=classes, sample_weight=weight)
        tails = {k: probs[:, k + 1 :].sum(1) for k in classes[:-1]}
        return sum(log_loss(truth > k, tail, labels=[0, 1], sample_weight=weight) for k, tail in tails.items())

    scalars = {
        "ordinal_loss": loss_of(probs[valid]),
        "skill": 1 - loss_of(probs[valid]) / loss_of(np.tile(counts / counts.sum(), (len(truth), 1))),
        "label_mae": mean_absolute_error(truth, label),
        "value_mae": mean_absolute_error(target[valid], value[valid]),
        "value_rmse": root_mean_squared_error(target[valid], value[valid]),
        "accuracy": accuracy_score(truth, label),
        "macro_mae": np.mean([mean_absolute_error(truth[truth == k], label[truth == k]) for k in set(truth)]),
        "crps": 2
        * np.mean([mean_pinball_loss(target[valid], q, alpha=a) for q, a in zip(quantiles, LEVELS, strict=True)]),
        "coverage_80": np.mean((quantiles[2] <= target[valid]) & (target[valid] <= quantiles[22])),
        "width_80": np.mean(quantiles[22] - quantiles[2]),
        "interval_score_80": 10 * sum(mean_pinball_loss(target[valid], quantiles[i], alpha=LEVELS[i]) for i in (2, 22)),
        "out_of_range": np.mean(
            target[valid].astype(np.float32).clip(*binner.span) != target[valid].astype(np.float32)
        ),
        "spearman": spearmanr(value[valid], target[valid]).statistic,
        "kappa": cohen_kappa_score(truth, label, labels=classes, weights="quadratic"),
    }
    if stage != "train":
        distribution = prediction[torch.from_numpy(valid)].distribution()  # `test_distribution.py` checks this
        scalars["nll"] = -distribution.log_prob(torch.from_numpy(target[valid])).mean().item()
    if candidates:
        ranked = [y[ok][np.argsort(-score[ok])] for score, y, ok in zip(value, target, valid, strict=True) if ok.any()]
        scalars["selected"] = np.mean([y[0] for y in ranked])
        scalars["regret"] = np.mean([y.max() - y[0] for y in ranked])
        scalars["top3_hit"] = np.mean([y.max() in y[:3] for y in ranked])
    return scalars


def logged(trainer, prefix, suffix=""):
    """The Trainer's latest values named `<prefix><key><suffix>`, by key."""
    names = [name for name in trainer.callback_metrics if name.startswith(prefix) and name.endswith(suffix)]
    return {name.removeprefix(prefix).removesuffix(suffix): trainer.callback_metrics[name].item() for name in names}
