"""The callback that folds logged metrics into one JEDI score."""

import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lightning_coral.callbacks.base import Callback
from lightning_coral.callbacks.lightning_internals import state_key
from lightning_coral.callbacks.logging import log_scalars
from lightning_coral.callbacks.ranks import fail_on_all_ranks
from lightning_coral.metrics import JEDI, JEDICells, MetricError
from lightning_coral.metrics.jedi import Desirability
from lightning_coral.metrics.specs import Specs

_STAGE = re.compile(r"(?:(?P<train>train)|(?P<test>test)|(?P<validation>val(?:id|idation)?))(?:ing|set)?(?![a-z])")


class JediMonitor(Callback):
    """Log the JEDI score of metrics that are already logged, in time for `ModelCheckpoint` and `EarlyStopping`.

    Args:
        specs: The scale of each logged name: `{"val/value_mae": {"direction": "lower", "best": 0, "worst": 3}}`.
            None stands for a built-in scale, and so do the names in a list: `["val/spearman", "val/coverage_80"]`.
        epsilon: The floor of each desirability, from 0 to below 1. With 0, one value at its worst makes the score 0.
        name: The name to log the score under. It is logged after each validation or, if its first word is "train"
            or "test", as in "train/jedi" and "test_jedi", after each epoch of that stage.
        weights: The weight of each logged name in the geometric mean. A name without one has the weight 1.

    Attributes:
        cells: The values, desirabilities and score of the latest epoch, as a single cell under `name`.
    """

    def __init__(
        self,
        specs: Specs | Sequence[str],
        epsilon: float = 0.0,
        name: str = "val/jedi",
        *,
        weights: Mapping[str, float] | None = None,
    ) -> None:
        scales: Any = specs
        if isinstance(specs, list | tuple) and all(isinstance(entry, str) for entry in specs):
            scales = dict.fromkeys(specs)
        self.cells: dict[str, JEDICells] = {}
        self.name = name
        self._settings = Desirability(scales, epsilon, weights)
        if not self._settings.specs:
            raise MetricError("JediMonitor got no metrics.", hint="Give a spec for at least one logged name.")
        self._hook = f"on_{_stage_of(name) or 'validation'}_epoch_end"

    @property
    def state_key(self) -> str:
        return state_key(self, name=self.name)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.cells = {}
        if sum(isinstance(other, JediMonitor) and other.name == self.name for other in trainer.callbacks) > 1:  # type: ignore[attr-defined]
            raise ValueError(f"Two JediMonitors log {self.name!r}, and Lightning would log their mean. Rename one.")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log_after_hook(trainer, pl_module, "on_train_epoch_end")

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log_after_hook(trainer, pl_module, "on_validation_epoch_end")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log_after_hook(trainer, pl_module, "on_test_epoch_end")

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(pending := vars(pl_module).get(self._hook), _HookWrapper):
            pending.remove()

    def _log_after_hook(self, trainer: Trainer, module: LightningModule, hook: str) -> None:
        """Log right after the module's own hook, which Lightning calls once the callbacks' have run.

        No callback hook lies there: this one comes before the module and later callbacks have logged, and in the
        next one logging is closed.
        """
        if hook == self._hook:
            pending = vars(module).get(hook)
            wrapper = pending if isinstance(pending, _HookWrapper) else _HookWrapper(module, hook)
            wrapper.actions.append(lambda: self._log(trainer, module))

    def _log(self, trainer: Trainer, module: LightningModule) -> None:
        logged = trainer.callback_metrics
        settings = self._settings
        # What training logs does not exist yet in the sanity check.
        due = [name for name in settings.specs if not trainer.sanity_checking or _stage_of(name) == "validation"]
        with fail_on_all_ranks(trainer):
            missing = [name for name in due if name not in logged]
            stages = set(map(_stage_of, missing))
            if missing and not (self._skipped_validation(trainer) and stages == {"validation"}):
                hint = f"Logged so far: {sorted(logged)}."
                if self._hook == "on_validation_epoch_end" and "train" in stages:
                    hint += " A training epoch's values come after validation; to fold them, use name='train/jedi'."
                raise MetricError(f"JediMonitor({self.name!r}) needs {missing}, which nothing has logged.", hint=hint)
        if trainer.sanity_checking or missing:
            return
        values = {name: logged[name].item() for name in settings.specs}
        if all(map(math.isfinite, values.values())):
            metric = JEDI(settings.specs, settings.epsilon, settings.weights, sync_on_compute=False)
            metric.update(values)
            self.cells = {self.name: metric.cells()}
            score = self.cells[self.name].score.item()
        else:
            warnings.warn(f"{self.name} is NaN in this epoch, because not all of {values} are finite.", stacklevel=2)
            self.cells = {}
            score = math.nan
        log_scalars(module, {self.name: score})

    def _skipped_validation(self, trainer: Trainer) -> bool:
        period = trainer.check_val_every_n_epoch or 1
        return self._hook == "on_train_epoch_end" and (trainer.current_epoch + 1) % period != 0


def _stage_of(name: str) -> str | None:
    """The stage that a logged name's first word stands for. "trainer_score" and "value_loss" name none."""
    match = _STAGE.match(name)
    return match.lastgroup if match else None


class _HookWrapper:
    """Stands in for one call of a module's hook, and runs `actions` after it."""

    def __init__(self, module: LightningModule, hook: str) -> None:
        self.actions: list[Callable[[], None]] = []
        self._module = module
        self._hook = hook
        self._shadowed = vars(module).get(hook)
        setattr(module, hook, self)

    def __call__(self) -> None:
        self.remove()
        getattr(self._module, self._hook)()
        for action in self.actions:
            action()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"actions": []}  # a later callback may copy or save the module

    def remove(self) -> None:
        delattr(self._module, self._hook)
        if self._shadowed is not None:
            setattr(self._module, self._hook, self._shadowed)
