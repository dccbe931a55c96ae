"""What the warm-up must do differently under strategies that shard the model."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lightning.pytorch import Trainer
from torch import nn

from lightning_coral.callbacks.lightning_internals import is_a


def refuse_deepspeed(trainer: Trainer, heads: list[str]) -> None:
    """DeepSpeed has copied the parameters before any callback can change them, and would undo the start of a head."""
    if heads and is_a(trainer.strategy, "DeepSpeedStrategy"):
        raise ValueError(
            f"BinnerWarmup cannot start {heads} under DeepSpeed, which keeps its own copy of the parameters. Do it "
            "where you build the model: `head.init_from_binner(loss.fit_binner(training_targets))`."
        )


@contextmanager
def whole_parameters(trainer: Trainer, head: nn.Module) -> Iterator[None]:
    """Under `FSDPStrategy`, gather the units that hold the head's parameters, and shard them again afterwards."""
    with ExitStack() as gathered:
        for unit in trainer.model.modules() if trainer.model is not None else ():
            if is_a(unit, "FullyShardedDataParallel") and (head in unit.modules() or unit in head.modules()):
                gathered.enter_context(unit.summon_full_params(unit, recurse=False))  # type: ignore[operator]
        yield


@contextmanager
def training_stage(trainer: Trainer) -> Iterator[None]:
    """A warm-up just before the sanity check must still show the transfer hooks that `trainer.training` is true."""
    stage = trainer.state.stage
    trainer.training = True
    try:
        yield
    finally:
        trainer.state.stage = stage
