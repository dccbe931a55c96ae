"""The calibrated mixture that 326ba75 was the first release to write."""

import pickle
from types import SimpleNamespace

import pytest
from released import recipes_326ba75 as recipes
from released.recipes import X
from torch.testing import assert_close

pytestmark = pytest.mark.parametrize("samples", ["326ba75"], indirect=True)
ROUNDING = {"rtol": 1e-4, "atol": 1e-5}


def test_a_calibrated_mixture_predicts_and_resumes_with_its_optimizer(samples, expected):
    path, resumed = samples / "mixture.ckpt", recipes.Mixture()
    loaded = recipes.Mixture.load_from_checkpoint(path, weights_only=True)
    assert_close(recipes.mixture_predictions(loaded), expected["mixture"]["stored"], **ROUNDING)
    recipes.train_calibrated(resumed, 7, path)
    found, released = recipes.mixture_predictions(resumed), dict(expected["mixture"]["resumed"])
    # Resuming calibrates anew, and that release gave repeated targets wider intervals than they need.
    widths = [predictions.pop("intervals").diff(dim=1) for predictions in (found, released)]
    assert_close(found, released, **ROUNDING)
    assert (widths[0] <= widths[1] + 1e-4).all() and (widths[0] > 0.8 * widths[1]).all()


def test_a_head_and_a_loss_that_were_pickled_as_hyperparameters_predict_and_train(samples, expected):
    module = SimpleNamespace(**pickle.loads((samples / "hyperparameters.pkl").read_bytes()))
    assert_close(recipes.mixture_predictions(module), expected["mixture"]["stored"], **ROUNDING)
    assert module.net[-1].is_started and module.loss(module.net(X), X[:, 0]).requires_grad


def test_an_old_calibration_survives_saving_again(samples, expected):
    module = recipes.Mixture()
    module.load_state_dict(recipes.Mixture.load_from_checkpoint(samples / "mixture.ckpt").state_dict())
    assert_close(recipes.mixture_predictions(module), expected["mixture"]["stored"], **ROUNDING)
    with pytest.raises(RuntimeError, match="Older checkpoints"):
        module.loss.decode(module.net(X)).calibrated()
