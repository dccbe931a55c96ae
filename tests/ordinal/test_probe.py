"""`fit_probe`, and the bounded samples that a probe learns from."""

import pytest
import torch
from ordinal.known import inside

from lightning_coral import CrpsLoss, fit_probe
from lightning_coral.ordinal.probe.layout import Sample
from lightning_coral.ordinal.probe.samples import EvenSample, LatestSample
from lightning_coral.ordinal.rows import Rows

X = torch.randn(5000, 3, generator=torch.Generator().manual_seed(0))
SPREAD = (X[:, 1] / 2).exp()
Y = X[:, 0] + SPREAD * torch.randn(5000, generator=torch.Generator().manual_seed(1))
HELD_OUT = torch.arange(3000) >= 2200


@pytest.mark.parametrize("has_point", [True, False])
def test_it_finds_the_true_quantiles_from_numpy_arrays(has_point):
    point = 100 + 7 * X[:, 0].double().numpy() if has_point else None
    fitted_point, new_point = (point[:3000], point[3000:]) if has_point else (None, None)
    before = torch.get_rng_state()
    probe = fit_probe(X[:3000].numpy(), Y[:3000].numpy(), held_out=HELD_OUT.numpy(), point=fitted_point)
    prediction = probe(X[3000:].numpy(), point=new_point)
    assert torch.equal(before, torch.get_rng_state())
    assert (prediction.quantile(0.9) - (X[:, 0] + 1.28 * SPREAD)[3000:]).abs().mean() < 0.2
    assert inside(prediction.interval(0.9), Y[3000:]).mean() == pytest.approx(0.9, abs=0.03)
    with pytest.raises(ValueError, match="what it was fitted on"):
        probe(X, point=None if has_point else Y)


def test_the_small_training_errors_of_an_overfitted_model_do_not_mislead_it():
    noise, y = Y - X[:, 0], Y + 3 * X[:, 0]
    point = y - torch.where(torch.arange(5000) < 2200, 0.3 * noise, noise)
    probe = fit_probe(X[:3000, 1:], y[:3000], held_out=HELD_OUT, point=point[:3000])
    held = inside(probe(X[3000:, 1:], point[3000:]).interval(0.9), y[3000:])
    assert held[SPREAD[3000:] > 1].mean() > 0.85 and held[SPREAD[3000:] < 1].mean() < 0.95


@pytest.mark.parametrize("sign", [1, -1])
def test_it_follows_a_model_that_extrapolates_a_trend(sign):
    time = torch.linspace(0, 1, 3000)
    y = 10 * sign * time + 0.2 * X[:3000, 0]
    probe = fit_probe(time[:2000, None], y[:2000], held_out=time[:2000] > 0.5, point=7 * time[:2000])
    later = probe(time[2000:, None], point=7 * time[2000:])
    assert inside(later.interval(0.9), y[2000:]).mean() > 0.8
    assert (later.quantile(0.5) - y[2000:]).abs().mean() < 0.25  # the noise alone makes 0.16


def test_counts_stay_whole_and_within_their_bounds():
    counts = torch.poisson((X[:3000, 0] - 1).exp(), torch.Generator().manual_seed(0))
    probe = fit_probe(X[:3000], counts, held_out=HELD_OUT, point=X[:3000, 0], loss=CrpsLoss(bounds=(0, None)))
    lower, upper = probe(X, point=X[:, 0]).interval(0.9)
    assert lower.min() == 0 and not upper.frac().any() and upper[X[:, 0] > 2].min() > upper[X[:, 0] < 0].max()


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        (Y[:50], {}, "cannot be paired"),
        (Y[:100], {"point": Y[:50]}, r"predictions of shape \[50\]"),
        (Y[:100], {"held_out": torch.arange(20)}, "boolean mask"),
        (Y[:100], {"held_out": torch.zeros(100, dtype=torch.bool)}, "are `held_out` have no valid target"),
        (Y[:100], {"mask": torch.arange(100) >= 80}, "training rows"),
    ],
)
def test_bad_input_is_explained(y, settings, message):
    with pytest.raises(ValueError, match=message):
        fit_probe(X[:100], y, **{"held_out": torch.arange(100) >= 80} | settings)


def numbered(start, stop):
    numbers = torch.arange(start, stop).float()[:, None]
    return Sample(numbers, numbers, numbers, Rows(mask=numbers % 2 == 0))


def test_a_sample_is_even_or_the_latest_and_never_passes_its_capacity():
    even, latest = EvenSample(1000), LatestSample(1000, n_batches=float("inf"))
    for start, stop in [(0, 50_000), *((start, start + 100) for start in range(50_000, 100_000, 100))]:
        for sample in (even, latest):
            sample.add(numbered(start, stop))
        assert even._n_rows <= 1000 and latest._n_rows <= 1000
    kept = even.rows().target
    assert len(kept) >= 750 and not (kept % 2).any() and kept.mean() == pytest.approx(50_000, rel=0.07)
    assert latest.rows().target.min() > 90_000
