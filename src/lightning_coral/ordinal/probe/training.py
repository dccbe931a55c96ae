"""Starting, training and calibrating a probe. Nothing here touches the global random numbers."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from lightning_coral.ordinal.bins.widths import standardised_centres
from lightning_coral.ordinal.losses.base import OrdinalLoss
from lightning_coral.ordinal.losses.builtin import CrpsLoss
from lightning_coral.ordinal.probe.anchor import Anchor
from lightning_coral.ordinal.probe.layout import Layout, Sample
from lightning_coral.ordinal.probe.network import Probe

MAX_STEPS = 1000
_BATCH_TARGETS = 256
_MIN_BATCH_ROWS = 16
_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.1
_CHECK_EVERY = 25
_CHECKED_TARGETS = 4096
_PATIENCE = 8
_MIN_REPEATS = 5
_MAX_COLUMN_GROUPS = 64  # more columns share a calibration, though each keeps its own spread


@contextmanager
def own_randomness(seed: int = 0) -> Iterator[None]:
    """Random numbers and gradients on the CPU, whatever the caller's state, which is restored afterwards."""
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        yield


def fit_new_probe(layout: Layout, loss: OrdinalLoss | None, train: Sample, held_out: Sample) -> Probe:
    """A probe that is started, trained in full and calibrated. Call it within `own_randomness`."""
    probe = start_probe(layout, loss, train, held_out)
    train_probe(probe, train, held_out, MAX_STEPS)
    calibrate_probe(probe, held_out)
    return probe


def check_loss(loss: object) -> None:
    """Refuse a `loss` that a probe cannot train with."""
    if loss is not None and not isinstance(loss, OrdinalLoss):
        raise TypeError(f"The probe's `loss` must be an ordinal loss, such as CrpsLoss(); got {loss!r}.")


def copy_loss(loss: OrdinalLoss | None, num_groups: int | None) -> OrdinalLoss:
    """A probe's own copy of the user's loss, with room for `num_groups` unless that has a number of its own."""
    check_loss(loss)
    own = CrpsLoss() if loss is None else copy.deepcopy(loss).cpu()
    own.reduction = "mean"
    if own.num_groups is None and num_groups is not None:
        own._make_room_for(num_groups)
    return own


@torch.no_grad()
def start_probe(layout: Layout, loss: OrdinalLoss | None, train: Sample, held_out: Sample) -> Probe:
    """A probe with its bins in place, which predicts the model's own prediction and the spread of its errors."""
    is_rating = loss is not None and loss.classes is not None
    has_groups = train.rows.group is not None
    groups_columns = 1 < layout.n_columns <= _MAX_COLUMN_GROUPS and not has_groups
    groups_columns = groups_columns and (loss is None or loss.num_groups in (None, layout.n_columns))
    scales_columns = layout.n_columns > 1 and not train.rows.relative_to and not is_rating
    num_groups = layout.n_columns if groups_columns else _count_groups(train, held_out)
    probe = Probe(layout, copy_loss(loss, num_groups), scales_columns=scales_columns, groups_columns=groups_columns)

    target = torch.where(train.valid(), train.target.double(), torch.nan)
    if scales_columns:
        median = target.nanmedian(0).values.nan_to_num(0)
        deviation = (target - median).abs().nanmean(0)
        probe.column_offset.copy_(median)
        probe.column_scale.copy_(torch.where(deviation > 0, deviation, 1))
    units = probe.keywords(train.rows, target.shape)
    units = {name: units[name].flatten() for name in ("offset", "scale") if name in units}
    if not probe.loss.binner.is_fitted:
        probe.loss.fit_binner(target.flatten().to(torch.promote_types(train.target.dtype, torch.float32)), **units)

    probe.head.mixture.init_from_binner(probe.loss.binner, _LEARNING_RATE)
    probe.head.mixture.linear.weight.zero_()
    return probe.eval()


def train_probe(probe: Probe, train: Sample, held_out: Sample, n_steps: int) -> None:
    """Train for at most `n_steps`, and keep the weights that do best on the held-out rows.

    A model's errors on its training rows are too small. So those rows get an anchor of their own, and the head learns
    from them only how the errors differ from row to row.
    """
    with torch.no_grad():
        inputs = torch.cat([train.features.float(), train.outputs.float()], dim=-1)
        std, mean = torch.std_mean(inputs, dim=0, correction=0)
        probe.input_mean.copy_(mean)
        probe.input_std.copy_(torch.where(std > 0, std, torch.inf))
        probe.anchor.fit(train.outputs.float(), _places(probe, train), train.valid())
        probe.anchor.fit_ends(train.outputs.float(), _values(probe, train).float(), train.valid(), _open_ends(probe))
        training_anchor = copy.deepcopy(probe.anchor)
        correct_anchor(probe, held_out)
    if n_steps:
        _descend(probe, train, training_anchor, shifted_back(probe, held_out), n_steps)


@torch.no_grad()
def correct_anchor(probe: Probe, held_out: Sample) -> None:
    """Follow the model's errors on the held-out rows."""
    held_out = shifted_back(probe, held_out)
    probe.anchor.correct(held_out.outputs.float(), _places(probe, held_out), held_out.valid())


@torch.no_grad()
def calibrate_probe(probe: Probe, held_out: Sample) -> None:
    """Calibrate on the held-out rows."""
    held_out = shifted_back(probe, held_out)
    logits = probe.head(probe.encode(held_out.features, held_out.outputs, probe.anchor))
    probe.loss.calibrate(logits, held_out.target, **probe.keywords(held_out.rows, held_out.target.shape))


def shifted_back(probe: Probe, sample: Sample) -> Sample:
    """The rows with their targets as the bins see them, which is before a prediction is shifted."""
    shift = probe.shift(sample.outputs, probe.keywords(sample.rows, sample.target.shape))
    low, high = probe.loss.bounds
    moved = (sample.target - shift.detach()).clamp(low, high)
    return sample._replace(target=torch.where(shift == 0, sample.target, moved.to(sample.target.dtype)))


def sample_loss(probe: Probe, sample: Sample, anchor: Anchor) -> Tensor:
    """The probe's mean loss on some rows."""
    encoded = probe.encode(sample.features, sample.outputs, anchor)
    return probe.loss(encoded, sample.target, head=probe.head, **probe.keywords(sample.rows, sample.target.shape))


def _descend(probe: Probe, train: Sample, training_anchor: Anchor, held_out: Sample, n_steps: int) -> None:
    n_columns = probe.layout.n_columns
    batches = torch.randint(len(train.target), (n_steps, max(_BATCH_TARGETS // n_columns, _MIN_BATCH_ROWS)))
    checked = held_out.select(torch.randperm(len(held_out.target))[: max(_CHECKED_TARGETS // n_columns, 256)])
    parameters = [parameter for parameter in probe.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, n_steps)

    best = _BestWeights(probe, checked)
    for step, batch in enumerate(batches, start=1):
        optimizer.zero_grad()
        sample_loss(probe, train.select(batch), training_anchor).backward()
        optimizer.step()
        schedule.step()
        if step % _CHECK_EVERY == 0 or step == n_steps:
            best.check()
        if best.n_worse == _PATIENCE:
            break
    best.restore()


class _BestWeights:
    """The weights with the least held-out loss so far, among them those that the probe began with."""

    def __init__(self, probe: Probe, held_out: Sample) -> None:
        self._probe = probe
        self._held_out = held_out
        self._least = math.inf
        self._weights = self._copy()
        self.n_worse = 0
        self.check()

    @torch.no_grad()
    def check(self) -> None:
        loss = sample_loss(self._probe, self._held_out, self._probe.anchor).item()
        self.n_worse += 1
        if loss < self._least:
            self._least = loss
            self._weights = self._copy()
            self.n_worse = 0

    @torch.no_grad()
    def restore(self) -> None:
        for parameter, best in zip(self._probe.parameters(), self._weights, strict=True):
            parameter.copy_(best)
            parameter.grad = None

    def _copy(self) -> list[Tensor]:
        return [parameter.detach().clone() for parameter in self._probe.parameters()]


def _places(probe: Probe, sample: Sample) -> Tensor:
    """Where the targets lie on the axis of the head's thresholds."""
    centres, places = standardised_centres(probe.loss.binner)
    return torch.from_numpy(np.interp(_values(probe, sample).double().numpy(), centres, places)).float()


def _values(probe: Probe, sample: Sample) -> Tensor:
    """The targets in the units that the bins cut."""
    rows = sample.rows._replace(**probe.keywords(sample.rows, sample.target.shape))
    return rows.standardise(sample.target)


def _open_ends(probe: Probe) -> Tensor:
    """Whether targets may lie below and above the training's. A rating ends, and so does a repeated end such as 0."""
    binner = probe.loss.binner
    if binner.classes is not None or binner.bin_counts is None or binner.bin_stds is None:
        return torch.zeros(2)
    ends = binner.bin_counts.nonzero().flatten()[[0, -1]]
    is_repeated = (binner.bin_stds[ends] == 0) & (binner.bin_counts[ends] >= _MIN_REPEATS)
    return (~is_repeated).float()


def _count_groups(*samples: Sample) -> int | None:
    groups = [sample.rows.group[sample.valid()] for sample in samples if sample.rows.group is not None]
    return max(int(torch.cat(groups).max()), 0) + 1 if groups else None
