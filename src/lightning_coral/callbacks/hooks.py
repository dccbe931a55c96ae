"""Sparing the training step the hooks that a callback does not use."""

from lightning.pytorch import Callback, Trainer

_STEP_HOOKS = (
    "on_train_batch_start",
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_train_batch_end",
)


def skip_idle_hooks(trainer: Trainer, callback: Callback) -> None:
    """Lightning profiles even an empty hook, which costs a small model a few percent. It passes over a None.

    The class keeps its hooks, for a subclass's `super()`. So does a callback that another one forwards to.
    """
    if any(callback is other for other in trainer.callbacks):  # type: ignore[attr-defined]
        for hook in _STEP_HOOKS:
            if getattr(getattr(callback, hook), "__func__", None) is getattr(Callback, hook):
                setattr(callback, hook, None)
