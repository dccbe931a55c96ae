import pickle

import lightning as L
import pytest
from callbacks.harness import Scorer, fit, fitted, loader
from callbacks.references import logged

from lightning_coral import BinnerWarmup, OrdinalMonitor


def test_every_hook_stays_callable():
    callbacks = [BinnerWarmup(), OrdinalMonitor()]
    fit(loader(), *callbacks)
    hooks = [name for name in vars(L.Callback) if name.startswith("on_")]
    assert all(callable(getattr(callback, hook)) for callback in callbacks for hook in hooks)


@pytest.mark.parametrize("kind", [BinnerWarmup, OrdinalMonitor])
def test_a_subclass_keeps_its_own_hooks_and_may_call_super(kind):
    class Counting(kind):
        steps = 0

        def on_after_backward(self, *args):
            super().on_after_backward(*args)
            self.steps += 1

    fit(loader(), callback := Counting(), module=Scorer(fitted()))
    assert callback.steps == len(loader())


def test_a_callback_may_forward_idle_hooks_to_ours():
    class Wrapper(L.Callback):
        def __init__(self, inner):
            for hook in ("setup", "on_fit_start", "on_after_backward", "teardown"):
                setattr(self, hook, lambda *args, hook=hook, **kwargs: getattr(inner, hook)(*args, **kwargs))

    assert fit(loader(), Wrapper(BinnerWarmup())).loss.binner.is_fitted


def test_used_callbacks_can_be_pickled_and_used_again():
    callbacks = [BinnerWarmup(), OrdinalMonitor()]
    first = logged(fit(loader(), *callbacks).trainer, "train/")
    assert first
    for again in (callbacks, pickle.loads(pickle.dumps(callbacks))):
        assert logged(fit(loader(), *again).trainer, "train/") == first
