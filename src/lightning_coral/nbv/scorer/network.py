"""The base of every network that predicts each candidate view's RRI. It uses the plugin as any user's module would."""

import math
from typing import Any, ClassVar

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lightning_coral import CoralLoss, CornLoss, CrpsLoss, DistanceBreakdown, SelectionRegret

FORMAT_VERSION = 1  # of the inputs and the networks: a checkpoint's weights fit no others
_LOSSES = {"coral": CoralLoss, "corn": CornLoss, "mixture": CrpsLoss, "mse": None}
_RANKING_SCALE = 20  # of the ranking loss's softmax: a lead of 0.05 in RRI is one unit of log-odds


class ViewNetwork(LightningModule):
    """The losses, steps and optimizer of a network that scores views. Subclass it to train and test your own.

    A subclass calls `save_hyperparameters`, builds its layers and ends them in `make_head(width)`. Its `forward` takes
    a batch of `RawState`s with C candidates each, and returns the head's outputs `[B, C, ...]`. It then trains on
    `SceneData`, and `ViewPlanner` makes a planner of it.

    Args:
        objective: The head and loss that fit the RRI: "coral", "corn", "mixture", or "mse" for plain regression.
        num_classes: The number of classes that the ordinal objectives cut the RRI into.
        ranking_weight: The weight of a second loss, the cross-entropy between the softmaxes of the expected and the
            true RRIs of a candidate set. It buys better picks with slightly worse estimates.
        lr: AdamW's peak learning rate. The rate rises for a tenth of the steps, and falls along a cosine.
        weight_decay: AdamW's weight decay.
    """

    inputs: ClassVar[str] = "raw"
    """What `SceneData` and `ViewPlanner` give to `forward`."""

    def __init__(
        self,
        objective: str = "coral",
        num_classes: int = 15,
        *,
        ranking_weight: float = 0.3,
        lr: float = 4e-3,
        weight_decay: float = 0.05,
    ) -> None:
        super().__init__()
        if objective not in _LOSSES:
            raise ValueError(f"`objective` must be one of {list(_LOSSES)}, got {objective!r}.")
        for name, value in {"ranking_weight": ranking_weight, "lr": lr, "weight_decay": weight_decay}.items():
            if isinstance(value, str):
                raise ValueError(f"`{name}` must be a number, got {value!r}. Set model.{name}.")
        self.objective = objective
        self.num_classes = num_classes
        self.ranking_weight = ranking_weight
        self.lr = lr
        self.weight_decay = weight_decay
        loss = _LOSSES[objective]
        self.loss = loss(num_classes) if loss else None

    def make_head(self, in_features: int) -> nn.Module:
        """A new output layer that suits the objective.

        Args:
            in_features: The number of features that it reads for each candidate.
        """
        return nn.Linear(in_features, 1) if self.loss is None else self.loss.make_head(in_features)

    def expected_rri(self, outputs: Tensor) -> Tensor:
        """Each candidate's expected RRI, `[..., C]`.

        Args:
            outputs: What the network returned for the candidates.
        """
        return outputs.squeeze(-1) if self.loss is None else self.loss.decode(outputs).value

    def plan(self, features: Any) -> Tensor:
        """The scores `[B, C]` by which a roll-out picks: the expected RRIs, unless a subclass looks further ahead.

        Args:
            features: A batch's "features", for B states with C candidates each.
        """
        return self.expected_rri(self(features))

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Tensor:
        return self._step(batch, "train")[0]

    def validation_step(self, batch: dict[str, Any], batch_idx: int) -> dict[str, Any]:
        scores = self._step(batch, "test" if self.trainer.testing else "val")[1]
        return {"scores": scores} | true_outputs(batch) | _jedi_rows(scores, batch)

    test_step = validation_step

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), self.lr, weight_decay=self.weight_decay)
        steps = max(self.trainer.estimated_stepping_batches, 1)

        def warm_cosine(step: int) -> float:  # holds no state, so a run can resume with more epochs
            return min((step + 1) / min(0.1 * steps, 500), (1 + math.cos(math.pi * step / steps)) / 2)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, warm_cosine)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["view_scorer_format"] = FORMAT_VERSION
        checkpoint["view_scorer_class"] = class_name(type(self))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Refuse to resume on surface samples a run that learned from labels by faces."""
        stored = checkpoint.get("datamodule_hyper_parameters", {})
        data = getattr(self._trainer, "datamodule", None)
        if data is None or self.trainer.state.fn != "fit" or stored.get("surface_samples"):
            return
        weighting = stored.get("weighting")
        if weighting and data.hparams.get("weighting", weighting) is None:
            raise ValueError(
                f"This run measured RRI on the faces. To resume it, give SceneData(weighting={weighting!r}). To go on "
                "with surface samples, begin a new run with `StartFrom`."
            )

    def _outputs_and_penalty(self, batch: dict[str, Any]) -> tuple[Tensor, Tensor | float]:
        """The outputs for a batch, and any loss of the network's own."""
        return self(batch["features"]), 0.0

    def _step(self, batch: dict[str, Any], stage: str) -> tuple[Tensor, Tensor]:
        outputs, penalty = self._outputs_and_penalty(batch)
        target = batch["rri"]
        valid = batch["valid"]
        scores = self.expected_rri(outputs)
        # These scales put the objective near 0.5 for a scorer that has learned nothing.
        if self.loss is None:
            fit = 5 * ((scores - target).square() * valid).sum() / valid.sum().clamp(min=1)
        else:
            scale = 3 if isinstance(self.loss, CrpsLoss) else 1
            fit = scale * self.loss(outputs, target, mask=valid) / outputs.shape[-1]
        predicted, true = ((_RANKING_SCALE * rri).masked_fill(~valid, -1e4) for rri in (scores, target))
        loss = fit + penalty + self.ranking_weight * nn.functional.cross_entropy(predicted, true.softmax(-1))
        self.log(f"{stage}/loss", loss, prog_bar=True, batch_size=len(target), sync_dist=stage != "train")
        return loss, scores.detach()


def class_name(network: type) -> str:
    """The name that checkpoints give a class. Ours go by their public names, since their modules may move."""
    module = "lightning_coral.nbv" if network.__module__.startswith("lightning_coral.") else network.__module__
    return f"{module}.{network.__qualname__}"


def true_outputs(batch: dict[str, Any]) -> dict[str, Any]:
    """What the monitors read from a step, whoever scores: the errors, and the scores of a random pick."""
    before, after = (DistanceBreakdown(*batch[key].unbind(-1)) for key in ("before", "after"))
    return {"constant": torch.zeros_like(batch["rri"]), "before": before, "after": after}


def _jedi_rows(scores: Tensor, batch: dict[str, Any]) -> dict[str, Any]:
    """JEDI's rows: how well each set with a valid candidate was picked from, estimated and ordered."""
    sets = batch["valid"].any(-1)
    scores = scores[sets].float()
    target = batch["rri"][sets]
    valid = batch["valid"][sets]
    true_order, order = ((values[:, None] - values[..., None]).sign() for values in (target, scores))
    pairs = true_order * (valid[:, None] & valid[..., None])
    quality = {
        "regret": torch.tensor(list(map(SelectionRegret(), scores, target, valid))),  # of each set by itself
        "mae": ((scores - target).abs() * valid).sum(-1) / valid.sum(-1),
        "concordance": (pairs * order).sum((1, 2)) / pairs.abs().sum((1, 2)).clamp(min=1),
    }
    scenes = [scene for scene, kept in zip(batch["scene"], sets.tolist(), strict=True) if kept]
    return {"quality": quality, "scene": scenes, "phase": batch["phase"][sets]}
