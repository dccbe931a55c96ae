"""The choices of `bins=` and `classes=`."""

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from sklearn.preprocessing import KBinsDiscretizer
from torch.testing import assert_close

from lightning_coral import CoralLoss, CornLoss, CrpsLoss, RriOrdinalBinner

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SKEWED = torch.from_numpy(np.random.default_rng(0).lognormal(sigma=1.2, size=20_000)).float()
AWKWARD = {
    "constant": torch.full((50,), 3.0),
    "one value": torch.tensor([7.0]),
    "few values": SKEWED.clamp(max=4).ceil(),
    "counts": SKEWED.floor(),
    "mostly zeros": SKEWED * (torch.arange(20_000) < 5),
    "a giant outlier": torch.cat([SKEWED, torch.tensor([1e30])]),
    "neighbouring floats": 1 + torch.arange(3) * 2.0**-23,
    "huge": SKEWED * 1e35,
}


def fit(values, num_classes, bins):
    return RriOrdinalBinner.fit_from_iterable([values], num_classes=num_classes, bins=bins)


@pytest.mark.parametrize(("bins", "scale"), [("uniform", lambda y: y), ("log", np.log)])
def test_even_bins_are_scikit_learns(bins, scale):
    peer = KBinsDiscretizer(9, encode="ordinal", strategy="uniform").fit(scale(SKEWED.double().numpy())[:, None])
    np.testing.assert_allclose(scale(fit(SKEWED, 9, bins).edges.numpy()), peer.bin_edges_[0][1:-1], atol=1e-5)


def test_log_bins_give_zeros_a_class_of_their_own():
    counts = SKEWED.floor()
    assert fit(counts, 8, "log").bin_counts[0] == (counts == 0).sum()


@pytest.mark.parametrize("sign", [1, -1])
def test_tail_bins_are_neither_crowded_nor_wide(sign):
    binner, quantiles = fit(sign * SKEWED, 64, "tails"), fit(sign * SKEWED, 64, "quantile")
    assert binner.bin_counts.all() and binner.class_priors().max() < 2.1 / 64
    end = SKEWED.quantile(0.9995)
    assert binner.edges[binner.edges.abs() < end].diff().max() < 3 / 64 * end  # a little more, where it holds a gap
    assert (sign * binner.edges).max() > SKEWED.quantile(0.999)
    hidden = [bins.class_priors() @ bins.bin_stds**2 for bins in (binner, quantiles)]
    assert hidden[0] < hidden[1] / 5


def test_tail_bins_keep_a_heavy_value_apart_and_spend_no_class_on_a_gap():
    binner = fit(torch.cat([torch.zeros(9000), SKEWED[:5000] + 1000]), 32, "tails")
    assert binner.bin_counts[0] == 9000 and binner.bin_counts.all()


@pytest.mark.parametrize("outlier", [-1e4, 1e4])
def test_tail_bins_keep_a_far_outlier_out_of_the_ordinary_classes(outlier):
    binner = fit(torch.cat([SKEWED.log(), torch.tensor([outlier])]), 64, "tails")
    assert binner.bin_means[binner.transform(torch.tensor(outlier))] == outlier


@pytest.mark.parametrize("bins", ["tails", "uniform", "log"])
@pytest.mark.parametrize("num_classes", [2, 64])
@pytest.mark.parametrize("name", AWKWARD)
def test_any_target_gives_increasing_edges_and_its_own_statistics(name, num_classes, bins):
    values = AWKWARD[name]
    binner = fit(values, num_classes, bins)
    assert (binner.edges.diff() > 0).all()
    assert binner.bin_counts.tolist() == binner.transform(values).bincount(minlength=num_classes).tolist()
    assert_close(binner.class_priors() @ binner.bin_means, values.double().mean().float(), rtol=1e-4, atol=0)


@pytest.mark.parametrize("edges", [[1, 2.5, 1e9], np.array([1, 2.5, 1e9]), OmegaConf.create([1, 2.5, 1e9])])
def test_the_users_edges_set_the_size_and_are_measured(edges):
    loss = CornLoss(bins=edges)
    assert loss.num_classes == 4 and not loss.binner.is_fitted
    binner = loss.fit_binner(SKEWED)
    assert binner.edges.tolist() == [1, 2.5, 1e9]
    assert binner.bin_counts.tolist() == np.histogram(SKEWED, [0, 1, 2.5, 1e9, np.inf])[0].tolist()


@pytest.mark.parametrize("kind", [CoralLoss, CornLoss, CrpsLoss])
@pytest.mark.parametrize("ratings", [[0.1, 0.1, 2, 2, 7], [1], [3]])
def test_a_ratings_quantiles_are_among_its_values_even_those_that_training_lacks(kind, ratings):
    classes, trained = [0.1, 1, 2, 3, 7], kind(classes=[0.1, 1, 2, 3, 7])
    trained.fit_binner(torch.tensor(ratings, dtype=torch.float64))
    loss = kind(5, binner=RriOrdinalBinner.from_dict(trained.binner.to_dict()))
    prediction = loss.decode(3 * torch.randn(200, 4, generator=torch.Generator().manual_seed(0)))
    assert prediction.quantile(torch.linspace(0, 1, 21)).unique().tolist() == torch.tensor(classes).tolist()
    assert_close(prediction.value, prediction.probs @ torch.tensor(classes))
    assert_close(prediction.cdf(classes).T, prediction.probs.cumsum(1))
    assert_close(prediction.cdf([0, 2.9]), torch.stack([torch.zeros(200), prediction.cdf(2)]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CoralLoss(bins="tail"), "must be one of"),
        (lambda: CoralLoss(bins=10), "give `num_classes`"),
        (lambda: CoralLoss(bins=[2, 1]), "increasing order"),
        (lambda: CoralLoss(bins=[1, np.inf]), "finite"),
        (lambda: CoralLoss(3, bins=[0, 1, 2, 3]), "K-1 inner edges"),
        (lambda: CoralLoss(classes=[1, 1, 2]), "without repeats"),
        (lambda: CoralLoss(classes="123"), "must be a list"),
        (lambda: CoralLoss(classes=[1]), "at least two"),
        (lambda: CoralLoss(4, classes=[1, 2, 3]), "has 3 values, but num_classes=4"),
        (lambda: CoralLoss(classes=[1, 2], bins=[1.5]), "not both"),
        (lambda: CoralLoss(classes=[1, 2], binner=RriOrdinalBinner(2, [0.0])), "has its edges already"),
        (
            lambda: CoralLoss(2, binner=RriOrdinalBinner(2, [0.0]), class_weights="balanced"),
            "needs the classes' counts",
        ),
        (lambda: CoralLoss(classes=[1, 2]).fit_binner(torch.tensor([1, 2, -1])), r"hold \[-1.0\].*mask them"),
        (lambda: CoralLoss(bins="log").fit_binner(SKEWED - 1), "positive or 0.*'tails'"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_number_of_classes_follows_from_the_other_arguments():
    assert CrpsLoss(binner=fit(SKEWED, 15, "tails")).num_classes == 15
    assert CrpsLoss(bins=[1.0, 2.0]).num_classes == CoralLoss(classes=[1, 2, 3]).num_classes == 3
    with pytest.raises(ValueError, match="num_classes=64"):
        CrpsLoss(64, bins=[1.0, 2.0])
    with pytest.raises(ValueError, match="must be one of"):
        CrpsLoss(classes=[1, 2, 3], bins="nonsense")


@pytest.mark.parametrize("kind", [CrpsLoss, CoralLoss, CornLoss])
def test_a_loss_makes_the_head_that_suits_it(kind):
    loss = kind(classes=[1, 2, 3])
    assert not getattr(loss.make_head(4), "is_started", False)
    loss.fit_binner(torch.tensor([1, 3]))
    assert loss(loss.make_head(4)(torch.randn(2, 4)), torch.tensor([1, 2])).isfinite()
    assert type(loss.make_head(4)) is torch.nn.Linear if kind is CornLoss else loss.make_head(4).is_started
