"""Targets that no longer suit the bins, and fitting new ones."""

import pytest
import torch
from callbacks.harness import Scorer, assert_fitted_on, fit, fitted, loader, table, trainer
from callbacks.references import logged

from lightning_coral import BinnerWarmup, OrdinalMonitor

X, Y = table(400)


def drift_warnings(caught):
    return [str(warning.message) for warning in caught if "refit=True" in str(warning.message)]


def trained():
    return fit(loader(X, Y, batch_size=100), module=Scorer(num_classes=15))


@pytest.mark.parametrize("factor", [100, -1, 1 / 100])
def test_training_on_with_other_targets_is_refused(factor):
    with pytest.raises(ValueError, match=r"refit=True"):
        fit(loader(X, factor * Y, batch_size=100), module=trained())


@pytest.mark.parametrize("factor", [4, 1 / 4])
def test_validation_targets_that_have_drifted_are_pointed_out_once(factor, recwarn):
    val = loader(X, factor * Y, batch_size=100)
    fit(loader(X, Y, batch_size=100), BinnerWarmup(), OrdinalMonitor(), module=trained(), val=val, max_epochs=2)
    [message] = drift_warnings(recwarn)
    assert "`offset=` and `scale=`" in message


def test_like_targets_in_any_order_do_not_warn(recwarn):
    x, y = table(400, seed=1)
    data = loader(x[y.argsort()], y.sort().values, batch_size=50)
    fit(data, BinnerWarmup(), OrdinalMonitor(), module=trained(), val=data)
    assert not drift_warnings(recwarn)


@pytest.mark.filterwarnings("ignore:The validation targets")
def test_out_of_range_is_the_share_beyond_the_fitted_targets():
    (run := trainer(OrdinalMonitor())).validate(
        Scorer(fitted(Y)), loader(X, 3 * Y - 0.5, batch_size=100), verbose=False
    )
    share = ((Y.min() > 3 * Y - 0.5) | (Y.max() < 3 * Y - 0.5)).float().mean().item()
    assert logged(run, "val/")["out_of_range"] == pytest.approx(share) and share > 0.05


def test_a_refit_makes_new_bins_and_a_new_head_once(tmp_path, recwarn):
    module, warmup = trained(), BinnerWarmup(refit=True)
    module.lr, data, other = 0, loader(X, 4 * Y, batch_size=100), loader(X[:300], 4 * Y[:300], batch_size=100)
    (run := trainer(warmup)).fit(module, data)
    assert_fitted_on(module.loss, 4 * Y)
    assert not module.head.score_weight.any() and not drift_warnings(recwarn)
    run.save_checkpoint(tmp_path / "last.ckpt")
    run.fit_loop.max_epochs = 2
    run.fit(module, other)
    assert_fitted_on(module.loss, 4 * Y)

    resumed = Scorer(num_classes=15)
    trainer(BinnerWarmup(refit=True), max_epochs=2).fit(resumed, other, ckpt_path=tmp_path / "last.ckpt")
    assert_fitted_on(resumed.loss, 4 * Y)
    assert_fitted_on(fit(other, warmup, module=resumed).loss, 4 * Y[:300])
    assert torch.equal(module.loss.binner.edges, fitted(4 * Y, 15).edges)
