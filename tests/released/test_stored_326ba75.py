"""The calibrated mixture that 326ba75 was the first release to write."""

import pickle
from types import SimpleNamespace

import pytest
from released import recipes_326ba75 as recipes
from released.comparing import assert_predicts_as_released
from released.recipes import X

pytestmark = pytest.mark.parametrize("samples", ["326ba75"], indirect=True)


def test_a_calibrated_mixture_predicts_and_resumes_with_its_optimizer(samples, expected):
    path, resumed = samples / "mixture.ckpt", recipes.Mixture()
    loaded = recipes.Mixture.load_from_checkpoint(path, weights_only=True)
    assert_predicts_as_released(recipes.mixture_predictions(loaded), expected["mixture"]["stored"])
    recipes.train_calibrated(resumed, 7, path)
    assert_predicts_as_released(
        recipes.mixture_predictions(resumed), expected["mixture"]["resumed"], is_recalibrated=True
    )


def test_a_head_and_a_loss_that_were_pickled_as_hyperparameters_predict_and_train(samples, expected):
    module = SimpleNamespace(**pickle.loads((samples / "hyperparameters.pkl").read_bytes()))
    assert_predicts_as_released(recipes.mixture_predictions(module), expected["mixture"]["stored"])
    assert module.net[-1].is_started and module.loss(module.net(X), X[:, 0]).requires_grad


def test_an_old_calibration_survives_saving_again(samples, expected):
    module = recipes.Mixture()
    module.load_state_dict(recipes.Mixture.load_from_checkpoint(samples / "mixture.ckpt").state_dict())
    assert_predicts_as_released(recipes.mixture_predictions(module), expected["mixture"]["stored"])
