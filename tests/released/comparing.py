"""How closely today's code must repeat the predictions that a release made from its own files."""

import torch
from torch.testing import assert_close

ROUNDING = {"rtol": 1e-4, "atol": 1e-5}


def assert_predicts_as_released(found, released, *, is_recalibrated=False):
    """The mean and the classes are the same. CHANGELOG.md says why the rest may differ a little.

    A resumed run `is_recalibrated`, by today's method.
    """
    assert found.keys() == released.keys()
    for name, old in released.items():
        new = found[name]
        if name in ("value", "probs", "label"):
            assert_close(new, old, **ROUNDING)
        elif name in ("cdf", "own_cdf"):
            assert_close(new, old, rtol=0, atol=1e-3)
        elif name == "calibrated_cdf":
            assert_close(new, old, rtol=0, atol=0.04 if is_recalibrated else 1e-3)
        elif name in ("quantiles", "own_quantiles"):  # only those in the tails, or in classes with few samples, move
            assert torch.isclose(new, old, **ROUNDING).float().mean() >= 0.5
            _assert_near(new, old, released["value"], 0.1)
        else:
            _assert_near(new, old, released["value"], 0.12)


def _assert_near(new, old, mean, share):
    """Quantiles differ by at most a share of their size plus their row's mean."""
    assert torch.equal(new.isinf(), old.isinf())
    difference = (new - old).abs() / (old.abs() + mean)
    assert difference[~old.isinf()].max().item() <= share
