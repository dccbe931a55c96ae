"""The callback that gives any module calibrated distributions, and leaves its training as it was."""

import copy
import math
import pickle
from collections.abc import Sequence
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from lightning_coral.archives import check_archive
from lightning_coral.callbacks.base import Callback
from lightning_coral.callbacks.lightning_internals import is_a, saved_average, state_key
from lightning_coral.callbacks.monitors.interval_statistics import as_confidences
from lightning_coral.callbacks.monitors.ordinal import OrdinalMonitor
from lightning_coral.callbacks.probe import trained
from lightning_coral.callbacks.probe.fitted import FittedProbe
from lightning_coral.callbacks.probe.learning import Learner, gather_rows
from lightning_coral.callbacks.probe.pairing import OrderCheck
from lightning_coral.callbacks.probe.passes import Twin, leaving_no_trace
from lightning_coral.callbacks.probe.points import with_point
from lightning_coral.callbacks.probe.reader import StepReader
from lightning_coral.callbacks.probe.reporting import Reporter
from lightning_coral.callbacks.probe.serving import ProbedModel
from lightning_coral.callbacks.probe.weights import fingerprint
from lightning_coral.callbacks.ranks import fail_on_all_ranks, gather
from lightning_coral.callbacks.selectors import Selector, SelectorOrConstant, format_selector, is_constant
from lightning_coral.callbacks.warmup.isolation import copy_module
from lightning_coral.checkpoints import existing_checkpoint
from lightning_coral.files import StrPath
from lightning_coral.ordinal import OrdinalLoss, OrdinalPrediction
from lightning_coral.ordinal.probe.layout import Sample
from lightning_coral.ordinal.probe.samples import EvenSample, most_rows
from lightning_coral.ordinal.probe.training import check_loss

_SHARDING_STRATEGIES = ("FSDPStrategy", "DeepSpeedStrategy", "ModelParallelStrategy")


class DistributionProbe(Callback):
    """Learn a calibrated distribution for each prediction of a module that keeps its own head, loss and optimizer.

    A small head learns from the detached input of the module's last layer, and is calibrated at each validation. The
    module's weights, random numbers and logged values stay exactly as they would be without it. The probe is saved in
    the Trainer's checkpoints, belongs to the weights that it was calibrated for, and refuses others. Under `val/` and
    `test/` it logs what `OrdinalMonitor` logs.

    It keeps at most 32,768 training rows and as many validation rows, and fewer if their features would pass 32 MB.

    Args:
        target: Selects the targets in a batch: a key, an index, a dotted path or a callable. The default is 1, for
            batches `(x, y)`. Predictions come in these targets' units, whatever units the module predicts in.
        layer: The dotted name of the submodule whose input is the features and whose output is the module's prediction.
            The default is the last linear or convolutional layer that runs.
        loss: Any ordinal loss, such as `CrpsLoss(bounds=(0, None))`. It is copied. The default is `CrpsLoss()`.
        mask: Selects a mask, one entry per target or per row of targets, that is false where they are invalid.
        offset: Selects each target's offset, such as its series' mean. A tensor or a float is the same for every batch.
        scale: Selects the scales in the same way. Give both if the module predicts `(target - offset) / scale`.
        censored: Selects 1 or true where the real value is at least the target, and -1 where it is at most that.
        group: Selects each target's group, numbered from 0. Each group is calibrated by itself.
        confidences: Those of the intervals that are logged, as in `OrdinalMonitor`.

    >>> probe = DistributionProbe(target="price")  # for batches that are dicts with this key
    """

    def __init__(
        self,
        target: Selector | None = None,
        *,
        layer: str | None = None,
        loss: OrdinalLoss | None = None,
        mask: Selector | None = None,
        offset: SelectorOrConstant | None = None,
        scale: SelectorOrConstant | None = None,
        censored: Selector | None = None,
        group: Selector | None = None,
        confidences: Sequence[float] = (0.8,),
    ) -> None:
        check_loss(loss)
        if layer is not None and not isinstance(layer, str):
            raise TypeError(f'`layer` must be the dotted name of a submodule, such as "net.4"; got {layer!r}.')
        self.target = 1 if target is None else target
        self.layer = layer
        self.loss = loss
        self.mask = mask
        self.offset = offset
        self.scale = scale
        self.censored = censored
        self.group = group
        self.confidences = as_confidences(confidences)
        self._fitted: FittedProbe | None = None
        self._run: _Run | None = None

    def fit(self, model: LightningModule, train: Any = None, val: Any = None, *, datamodule: Any = None) -> Self:
        """Fit the probe on a model that is trained already. It changes nothing in the model.

        Args:
            model: The trained module, on the device that it should run on. Its `validation_step` runs on both loaders.
            train: The loader of its training rows, or a datamodule.
            val: The loader of rows that it was not trained on.
            datamodule: A datamodule instead of both loaders.

        Returns:
            This probe.
        """
        train = train if datamodule is None else datamodule
        self._fitted = trained.fit_trained(model, train, val, self._selectors(), self.layer, self.loss)
        return self

    def predict(self, model: LightningModule, loader: Any, *, datamodule: Any = None) -> OrdinalPrediction:
        """Predict the distribution of each target.

        Args:
            model: The module, with the weights that the probe was fitted on.
            loader: Any iterable of batches. Those with a target go through the module's `test_step`, or else its
                `validation_step`. Those without go through `predict_step`, or else `forward`.
            datamodule: The datamodule, if its transfer hooks change the batches and no Trainer has run the module since
                it was loaded.

        Returns:
            One prediction for all rows, in their order, in the target's shape and units, and on the CPU. A target
            `[B, 1]` gives `[B]`.

        Raises:
            ValueError: If the model has other weights.
        """
        return trained.predict(self._fitted_for(model), model, loader, self._selectors(), datamodule)

    def wrap(self, model: nn.Module) -> nn.Module:
        """Return a module for serving, which takes what `model.forward` takes and returns an `OrdinalPrediction`.

        It holds its own copy of the model and the probe, in evaluation mode. If `offset`, `scale` or `group` came from
        the batch, it takes those as further keywords.

        Args:
            model: The module, with the weights that the probe was fitted on.
        """
        fitted = self._fitted_for(model)
        selectors = self._selectors()
        needed = [name for name in trained.DECODING_KEYWORDS if name in selectors]
        keywords = {name: selectors[name] if is_constant(selectors[name]) else None for name in needed}
        probe = copy.deepcopy(fitted.probe).to(next(model.parameters()).device)
        served = ProbedModel(
            copy_module(model, shares_parameters=False), probe, fitted.layer, keywords, fitted.uses_forward
        )
        return served.eval().requires_grad_(False)

    @classmethod
    def load_from_checkpoint(cls, path: StrPath, *, weights_only: bool = True, **arguments: Any) -> Self:
        """Open the probe that a Trainer has saved with its module.

        Args:
            path: The checkpoint.
            weights_only: As in `torch.load`. A module that stores objects of its own in its checkpoints needs False,
                which lets the file run code.
            **arguments: The constructor's. The checkpoint remembers all but functions and a loss of your own, which
                must be given again. Where it holds several probes, `target` picks one.
        """
        path = existing_checkpoint(path)
        check_archive(path)
        try:
            callbacks = torch.load(path, map_location="cpu", weights_only=weights_only).get("callbacks", {})
        except pickle.UnpicklingError as error:
            raise ValueError(
                f"Beside weights, {path} holds objects, and loading those can run code. If you trust the file, give "
                "`weights_only=False`."
            ) from error
        states = [state for key, state in callbacks.items() if key.startswith(cls.__name__) and state]
        if len(states) > 1 and "target" in arguments:
            states = [state for state in states if state["selectors"].get("target") == arguments["target"]]
        if len(states) != 1:
            raise ValueError(
                f"{path} holds {len(states)} such probes. A checkpoint holds one if it was saved after a validation "
                "with DistributionProbe, and without `save_weights_only`. Pick among several with `target=`, or fit "
                "one with `probe.fit(model, train, val)`."
            )
        [state] = states
        if missing := [name for name in state["functions"] if name not in arguments and name != "target"]:
            raise ValueError(f"The probe was fitted with functions as {missing}. Give them again as arguments.")
        probe = cls(**state["selectors"] | arguments)
        probe.load_state_dict(state)
        return probe

    @property
    def state_key(self) -> str:
        return state_key(self, target=format_selector(self.target), layer=self.layer)

    def state_dict(self) -> dict[str, Any]:
        if self._fitted is None:
            return {}
        selectors = self._selectors()
        functions = [name for name, selector in selectors.items() if callable(selector)]
        plain = {name: _as_plain(selector) for name, selector in selectors.items() if name not in functions}
        return self._fitted.to_dict() | {"selectors": plain, "functions": functions}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._fitted = FittedProbe.from_dict(state_dict, self.loss)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if any(is_a(trainer.strategy, name) for name in _SHARDING_STRATEGIES):
            raise ValueError(
                f"DistributionProbe cannot follow weights that {type(trainer.strategy).__name__} shards. "
                "Train without it, load the model, and call `probe.fit(model, train, val)`."
            )
        if stage == "fit" and not trainer.global_step:  # a new run, unless a checkpoint says otherwise
            self._fitted = None
        # After the callbacks that average weights, and before those that save them.
        trainer.callbacks = sorted(trainer.callbacks, key=_turn)  # type: ignore[attr-defined]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.enable_validation:
            raise ValueError(
                "DistributionProbe needs validation rows to calibrate on. Give `fit` a validation loader, and the "
                "module a `validation_step` that runs the model."
            )
        self._start_run(trainer, pl_module)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *args: Any, **kwargs: Any
    ) -> None:
        self._current().reader.start(batch)

    on_validation_batch_start = on_test_batch_start = on_train_batch_start

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        self._current().reader.tap.stop()  # activation checkpointing runs the layers again

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        run = self._current()
        rows = run.reader.sample()
        if rows is not None and run.reader.layout is not None:
            run.learner.add(rows, run.reader.layout)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._fitted_for(pl_module)
            self._start_run(trainer, pl_module)
        self._current().evaluated = None
        self._current().order = OrderCheck()

    on_test_start = on_validation_start

    def on_validation_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        run = self._current()
        rows = run.reader.sample()
        if rows is None or run.reader.layout is None or trainer.sanity_checking:
            return
        if run.evaluated is None:
            run.evaluated = EvenSample(math.ceil(most_rows(run.reader.layout) / trainer.world_size))
            if trainer.state.fn == "fit":  # now, because weight averaging swaps its own in for the validation
                run.weights = fingerprint(pl_module)
        run.evaluated.add(rows)
        run.order.add(rows)

    on_test_batch_end = on_validation_batch_end

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run = self._current()
        if trainer.sanity_checking:
            return
        with fail_on_all_ranks(trainer):
            run.order.check(run.reader.tap.name)
        rows = gather_rows(trainer, run.evaluated)
        if trainer.state.fn == "fit":
            self._update(trainer, rows, run.weights)
            run.validated_at = trainer.global_step
        if self._fitted is not None and rows is not None:
            rows = with_point(rows, self._fitted.uses_forward)
            run.reporter.log(trainer, pl_module, self._fitted.probe, rows, "test" if trainer.testing else "val")

    on_test_epoch_end = on_validation_epoch_end

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        average = saved_average(trainer)
        if average is not None and self._current().validated_at == trainer.global_step:
            self._catch_up(trainer, average)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._catch_up(trainer, pl_module)
        self._current().reporter.pictures.finish(trainer)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._run is not None:
            self._run.reader.tap.stop()
        self._run = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "")

    def _selectors(self) -> dict[str, Any]:
        names = ("target", "mask", "offset", "scale", "censored", "group")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def _fitted_for(self, model: nn.Module) -> FittedProbe:
        if self._fitted is None:
            raise ValueError(
                "This DistributionProbe is not fitted. Train with it among the callbacks, call "
                "`probe.fit(model, train, val)`, or open one with `DistributionProbe.load_from_checkpoint(path)`."
            )
        self._fitted.check(model)
        return self._fitted

    def _start_run(self, trainer: Trainer, module: LightningModule) -> None:
        layer = self.layer if self._fitted is None else self._fitted.layer
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        probes = [callback for callback in callbacks if isinstance(callback, DistributionProbe)]
        is_alone = len(probes) == 1 and not any(isinstance(callback, OrdinalMonitor) for callback in callbacks)
        name = "probe" if len(probes) == 1 else f"probe_{probes.index(self)}"
        reporter = Reporter(self.confidences, name, is_alone=is_alone)
        self._run = _Run(StepReader(module, self._selectors(), layer), Learner(trainer, self.loss), reporter)

    def _current(self) -> "_Run":
        assert self._run is not None
        return self._run

    def _update(self, trainer: Trainer, held_out: Sample | None, weights: str) -> None:
        """A model that has diverged gives no finite rows. Its training goes on, without a probe.

        Each rank notes its own `weights`, because batch-norm statistics differ between ranks after a training step.
        """
        run = self._current()
        known = gather(trainer, (run.reader.layout, run.reader.tap.name, run.evaluated is not None))
        layout, layer, has_run = known[0]
        if layout is None or layer is None or not has_run:
            raise ValueError(
                "DistributionProbe saw no layer run in the validation. Let `validation_step` run the model, and name "
                "its last layer with `layer=` unless that is linear or convolutional."
            )
        self._fitted = None if held_out is None else run.learner.update(self._fitted, held_out, layout, layer, weights)

    def _catch_up(self, trainer: Trainer, module: nn.Module) -> None:
        """Go through the validation rows once more, if the weights that are kept are not those that were validated."""
        weights = fingerprint(module)
        is_current = self._fitted is not None and self._fitted.weights == weights
        if gather(trainer, is_current)[0] or trainer.val_dataloaders is None:
            return
        run = self._current()
        with fail_on_all_ranks(trainer), leaving_no_trace(trainer.val_dataloaders):
            twin = Twin(module, trainer.datamodule)  # type: ignore[attr-defined]
            reader = StepReader(twin.module, self._selectors(), run.reader.tap.name)
            run.evaluated = trained.read_rows(twin, reader, trainer.val_dataloaders, trainer.num_val_batches)
        self._update(trainer, gather_rows(trainer, run.evaluated), weights)


class _Run:
    """What the probe needs during one `fit`, `validate` or `test`."""

    def __init__(self, reader: StepReader, learner: Learner, reporter: Reporter) -> None:
        self.reader = reader
        self.learner = learner
        self.reporter = reporter
        self.evaluated: EvenSample | None = None  # the rows of the running validation or test
        self.weights = ""  # the fingerprint of the weights that gave them
        self.order = OrderCheck()
        self.validated_at: int | None = None


def _turn(callback: Any) -> int:
    if is_a(callback, "Checkpoint"):
        return 2
    return int(isinstance(callback, DistributionProbe))


def _as_plain(selector: Any) -> Any:
    """A constant may be a NumPy array, which a checkpoint must not hold."""
    return selector if isinstance(selector, str | int | float) else torch.as_tensor(selector)
