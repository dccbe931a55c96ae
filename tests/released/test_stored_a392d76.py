"""The damped heads and the calibrations that a392d76 was the first release to write."""

import pickle
from types import SimpleNamespace

import pytest
from released import recipes_326ba75
from released import recipes_a392d76 as recipes
from released.comparing import assert_predicts_as_released

pytestmark = pytest.mark.parametrize("samples", ["a392d76"], indirect=True)


@pytest.mark.parametrize("kind", recipes.KINDS)
def test_a_checkpoint_predicts(kind, samples, expected):
    module = recipes.Recipe.load_from_checkpoint(samples / f"{kind}.ckpt", weights_only=True)
    assert_predicts_as_released(recipes.predictions(module, kind), expected[kind]["stored"])


@pytest.mark.parametrize("kind", recipes.KINDS)
def test_a_checkpoint_resumes_with_its_optimizer(kind, samples, expected):
    module = recipes.Recipe(kind)
    recipes.train(module, 13, samples / f"{kind}.ckpt")
    assert_predicts_as_released(recipes.predictions(module, kind), expected[kind]["resumed"], is_recalibrated=True)


@pytest.mark.parametrize("kind", recipes.KINDS)
def test_a_pickled_head_and_loss_predict(kind, samples, expected):
    module = SimpleNamespace(**pickle.loads((samples / f"{kind}.pkl").read_bytes()))
    assert_predicts_as_released(recipes.predictions(module, kind), expected[kind]["stored"])


def test_a_safetensors_file_predicts(samples, expected):
    safetensors = pytest.importorskip("safetensors.torch")
    module = recipes.Recipe("damped")
    module.load_state_dict(safetensors.load_file(samples / "damped.safetensors"))
    assert_predicts_as_released(recipes.predictions(module, "damped"), expected["damped"]["stored"])


def test_an_undamped_head_with_repeated_targets_predicts_and_resumes(samples, expected):
    path = samples / "mixture.ckpt"
    stored = recipes_326ba75.Mixture.load_from_checkpoint(path, weights_only=True)
    assert_predicts_as_released(recipes_326ba75.mixture_predictions(stored), expected["mixture"]["stored"])

    resumed = recipes_326ba75.Mixture()
    recipes_326ba75.train_calibrated(resumed, 7, path)
    assert_predicts_as_released(
        recipes_326ba75.mixture_predictions(resumed), expected["mixture"]["resumed"], is_recalibrated=True
    )
