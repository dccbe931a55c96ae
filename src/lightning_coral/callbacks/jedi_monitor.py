"""The callback that folds logged metrics into one JEDI score."""

import math
import warnings
from collections.abc import Mapping

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_coral.callbacks.reporting import log_scalars
from lightning_coral.metrics import MetricError, compute_jedi
from lightning_coral.metrics.jedi import Desirability
from lightning_coral.metrics.specs import Specs


class JediMonitor(Callback):
    """Log the JEDI score of metrics that are already logged, in time for `ModelCheckpoint` and `EarlyStopping`.

    Args:
        specs: The scale of each logged name: `{"val/value_mae": {"direction": "lower", "best": 0, "worst": 3}}`.
        epsilon: The floor of each desirability.
        name: The logged name. It follows each validation; one that starts with "train" or "test", that stage.
        weights: By logged name; 1 where none is given.
    """

    def __init__(
        self, specs: Specs, epsilon: float = 0.0, name: str = "val/jedi", *, weights: Mapping[str, float] | None = None
    ) -> None:
        self.name, self._settings = name, Desirability(specs, epsilon, weights)
        if not self._settings.specs:
            raise MetricError("JediMonitor got no metrics.", hint="Give a spec for at least one logged name.")
        self._stage = next((stage for stage in ("train", "test") if name.startswith(stage)), "validation")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._follow_module(trainer, pl_module, "train")

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._follow_module(trainer, pl_module, "validation")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._follow_module(trainer, pl_module, "test")

    def _follow_module(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        """Log right after the module's own hook, which Lightning calls once the callbacks' have run.

        No callback hook lies there: this one comes before the module and later callbacks have logged, and in the
        next one logging is closed.
        """
        if stage != self._stage:
            return
        hook = f"on_{stage}_epoch_end"
        original, was_on_instance = getattr(module, hook), hook in vars(module)

        def hook_then_log() -> None:
            setattr(module, hook, original) if was_on_instance else delattr(module, hook)
            original()
            self._log(trainer, module)

        setattr(module, hook, hook_then_log)

    def _log(self, trainer: Trainer, module: LightningModule) -> None:
        logged, settings = trainer.callback_metrics, self._settings
        # What training logs does not exist yet in the sanity check.
        due = [name for name in settings.specs if not trainer.sanity_checking or name.startswith("val")]
        if missing := [name for name in due if name not in logged]:
            raise MetricError(f"JediMonitor needs {missing}, which nothing logs.", hint=f"Logged: {sorted(logged)}.")
        if trainer.sanity_checking:
            return
        values = {name: logged[name].item() for name in settings.specs}
        if all(map(math.isfinite, values.values())):
            score = compute_jedi(values, epsilon=settings.epsilon, specs=settings.specs, weights=settings.weights).score
        else:
            warnings.warn(f"{self.name} is NaN in this epoch, because not all of {values} are finite.", stacklevel=2)
            score = math.nan
        log_scalars(module, {self.name: score})
