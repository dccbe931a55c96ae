"""The callbacks that end a terminated or diverged run. They work inside the ranks, which may be spawned."""

import os
import signal
import sys

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_coral.callbacks.ranks import fail_on_all_ranks
from lightning_coral.cli.scores import best_checkpoint

_TERMINATED = 128 + signal.SIGTERM  # as a shell reports it


class FailOnSigterm(Callback):
    """Give a terminated run an exit status that says so. Lightning's is 0, and in the last batch it carries on."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A spawned rank gets no `on_exception`. If it exited with 0, its parent would wait for its results for ever.
        if os.getpid() != self._pid:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    on_sanity_check_start = on_train_start

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, SystemExit) and type(exception).__name__ == "SIGTERMException":  # of either package
            exception.code = _TERMINATED

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if trainer.received_sigterm:
            sys.exit(_TERMINATED)


class FailOnDivergence(Callback):
    """End a run whose weights have become NaN, before a metric trips over them or they replace a checkpoint."""

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self.on_train_epoch_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if best_checkpoint(trainer):  # a good epoch is safe, and the run can still end with it
            return
        with fail_on_all_ranks(trainer):
            if names := [name for name, weight in pl_module.named_parameters() if _has_nan(weight)]:
                raise RuntimeError(
                    f"Training diverged in epoch {trainer.current_epoch}: {names[0]} is NaN. Lower the learning rate "
                    "(model.lr), add +trainer.gradient_clip_val=1, or look for values in the data that are not finite."
                )


def _has_nan(weight: torch.Tensor) -> bool:
    if not weight.requires_grad or torch.nn.parameter.is_lazy(weight):
        return False
    if hasattr(weight, "to_local"):  # a shard
        weight = weight.to_local()
    return bool(weight.isnan().any())
