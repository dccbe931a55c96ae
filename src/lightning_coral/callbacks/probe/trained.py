"""Fitting a probe on a trained module, and predicting with it, by running the module's own steps."""

import copy
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import torch
from torch.utils.data import DataLoader

from lightning_coral.callbacks.lightning_internals import changes_batches
from lightning_coral.callbacks.probe.fitted import FittedProbe
from lightning_coral.callbacks.probe.pairing import OrderCheck
from lightning_coral.callbacks.probe.passes import Twin, leaving_no_trace
from lightning_coral.callbacks.probe.points import forward_adds_something, with_point
from lightning_coral.callbacks.probe.reader import StepReader
from lightning_coral.callbacks.probe.weights import fingerprint
from lightning_coral.callbacks.selectors import select_tensor
from lightning_coral.ordinal import OrdinalLoss, OrdinalPrediction
from lightning_coral.ordinal.probe.layout import Sample
from lightning_coral.ordinal.probe.samples import EvenSample, most_rows
from lightning_coral.ordinal.probe.training import fit_new_probe, own_randomness

DECODING_KEYWORDS = ("offset", "scale", "group")


def fit_trained(
    model: Any, train: Any, val: Any, selectors: dict[str, Any], layer: str | None, loss: OrdinalLoss | None
) -> FittedProbe:
    """A probe for the model's weights, from two loaders, or from a datamodule as `train`."""
    datamodule = train if hasattr(train, "train_dataloader") else None
    with leaving_no_trace(train, val):
        if datamodule is not None:
            datamodule.prepare_data()
            datamodule.setup("fit")
            train = datamodule.train_dataloader()
            val = datamodule.val_dataloader()
        if train is None or val is None:
            raise ValueError(
                "The probe needs training rows, and validation rows that the model was not trained on. "
                "Call `probe.fit(model, train_loader, val_loader)` or `probe.fit(model, datamodule)`."
            )
        if train is val:
            raise ValueError(
                "The probe got one loader twice. It needs validation rows that the model was not trained on."
            )
        twin = Twin(model, datamodule)
        reader = StepReader(twin.module, selectors, layer)
        held_out = read_rows(twin, reader, val)
        training = read_rows(twin, reader, train)

    with own_randomness():
        train_rows = _rows_or_error(training, "training")
        held_rows = _rows_or_error(held_out, "validation")
        uses_forward = forward_adds_something(train_rows, held_rows)
        train_rows = with_point(train_rows, uses_forward)
        held_rows = with_point(held_rows, uses_forward)
        assert reader.layout is not None and reader.tap.name is not None
        probe = fit_new_probe(reader.layout, loss, train_rows, held_rows)
    return FittedProbe(probe, reader.tap.name, fingerprint(model), uses_forward, changes_batches(twin.datamodule))


def read_rows(twin: Twin, reader: StepReader, loaders: Any, limits: list[Any] | None = None) -> EvenSample | None:
    """A sample of the rows of one loader or several, of each of which `limits` may allow only so many batches."""
    stage = "test" if twin.has_step("test") and not twin.has_step("validation") else "validation"
    if not twin.has_step(stage):
        raise ValueError(
            f"{type(twin.module).__name__} has no `validation_step` or `test_step` to run it on a batch with. "
            "Give it one, or collect the features yourself and call `fit_probe`."
        )
    twin.enter(stage)
    sample = None
    order = OrderCheck()
    for dataloader_idx, loader in enumerate(as_loaders(loaders)):
        limit = limits[dataloader_idx] if limits and isinstance(limits[dataloader_idx], int) else None
        for batch_idx, batch in enumerate(twin.batches(islice(loader, limit))):
            reader.start(batch)
            twin.step(batch, batch_idx, dataloader_idx)
            rows = reader.sample()
            if rows is not None and reader.layout is not None:
                sample = sample or EvenSample(most_rows(reader.layout))
                sample.add(rows)
                order.add(rows)
    order.check(reader.tap.name)
    return sample


def predict(
    fitted: FittedProbe, model: Any, loader: Any, selectors: dict[str, Any], datamodule: Any
) -> OrdinalPrediction:
    """The prediction for all rows of the loader, on the CPU."""
    if isinstance(loader, torch.Tensor | Mapping) or hasattr(loader, "predict_dataloader"):
        raise TypeError(
            f"`predict` takes an iterable of batches, got a {type(loader).__name__}. Give a loader, or `[batch]`."
        )
    with leaving_no_trace(loader):
        twin = Twin(model, datamodule)
        if fitted.needs_datamodule and not changes_batches(twin.datamodule):
            raise ValueError(
                "The probe was fitted on batches that a datamodule's transfer hooks had changed. Give that datamodule "
                "too: `probe.predict(model, loader, datamodule=datamodule)`."
            )
        parts = list(_predict_batches(fitted, twin, loader, selectors))
    if not parts:
        raise ValueError("The loader has no batches to predict.")
    shapes = {part[:0].label.shape[1:] for part in parts}
    if len(shapes) > 1:
        raise ValueError(
            f"The batches' rows have different shapes, {sorted(map(list, shapes))}, and cannot be joined. "
            "Pad them alike, or predict one batch at a time: `probe.predict(model, [batch])`."
        )
    return OrdinalPrediction.cat(parts)


def _predict_batches(
    fitted: FittedProbe, twin: Twin, loader: Any, selectors: dict[str, Any]
) -> Iterator[OrdinalPrediction]:
    reader = StepReader(twin.module, selectors, fitted.layer)
    reader.tap.settle(fitted.layer)
    probe = copy.deepcopy(fitted.probe).to(next(twin.module.parameters()).device)
    for batch_idx, batch in enumerate(twin.batches(loader)):
        twin.enter(_stage_for(twin, batch, selectors["target"]))
        reader.start(batch, *DECODING_KEYWORDS)
        twin.step(batch, batch_idx)
        features, outputs, keywords = reader.inputs(probe.layout, fitted.uses_forward)
        yield probe(features, outputs, **keywords).to("cpu")


def _stage_for(twin: Twin, batch: Any, target: Any) -> str:
    """A batch with a target goes the way of the test. A `predict_step` often expects other batches, or a callback."""
    if isinstance(batch, torch.Tensor):
        return "predict"
    try:
        select_tensor(batch, target, "DistributionProbe", "target")
    except (ValueError, LookupError, TypeError, AttributeError):
        return "predict"
    return next((stage for stage in ("test", "validation") if twin.has_step(stage)), "predict")


def as_loaders(loaders: Any) -> list[Any]:
    """One loader or several, as a list of loaders. A given list may also hold one loader's batches."""
    members = list(loaders.values()) if isinstance(loaders, dict) else loaders
    are_several = isinstance(members, list | tuple) and any(isinstance(member, DataLoader) for member in members)
    return list(members) if are_several else [loaders]


def _rows_or_error(sample: EvenSample | None, kind: str) -> Sample:
    rows = None if sample is None else sample.rows()
    if rows is None:
        raise ValueError(
            f"DistributionProbe found no {kind} row with a valid target and finite features. Check the data and the "
            "mask, and that the step runs a linear or convolutional layer, or the one that `layer=` names."
        )
    return rows
