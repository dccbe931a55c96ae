"""Fitted edges and statistics, against NumPy, scikit-learn and exhaustive search."""

import warnings
from itertools import combinations

import numpy as np
import pytest
import torch
from sklearn.preprocessing import KBinsDiscretizer

from lightning_coral import RriOrdinalBinner

DISTRIBUTIONS = {
    "log-normal": lambda rng, n: rng.lognormal(size=n),
    "both signs": lambda rng, n: rng.normal(size=n),
    "negative": lambda rng, n: -rng.exponential(size=n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n),
    "narrow": lambda rng, n: rng.normal(1000, 1, n),
    "subnormal": lambda rng, n: rng.normal(size=n) * 1e-39,
    "huge": lambda rng, n: rng.uniform(-3e38, 3e38, n),
    "all scales": lambda rng, n: 10 ** rng.uniform(-30, 30, n),
}


def fit(values, num_classes):
    return RriOrdinalBinner.fit_from_iterable([torch.as_tensor(values)], num_classes=num_classes)


def assert_numpy_quantiles(binner, values):
    levels = np.arange(1, binner.num_classes) / binner.num_classes
    np.testing.assert_array_max_ulp(binner.edges.numpy(), np.quantile(values.astype(float), levels).astype("f4"), 1)


def assert_numpy_statistics(binner, values):
    labels = binner.transform(torch.from_numpy(values)).numpy()
    classes = [values[labels == k].astype(float) for k in range(binner.num_classes)]
    assert binner.bin_counts.tolist() == [len(members) for members in classes]
    np.testing.assert_allclose(binner.bin_means, [members.mean() for members in classes], rtol=2e-7, atol=2e-45)
    np.testing.assert_allclose(binner.bin_stds, [members.std() for members in classes], rtol=2e-7, atol=2e-45)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(("size", "num_classes"), [(2, 2), (15, 15), (101, 5), (100_000, 15), (5000, 200)])
def test_edges_and_statistics_are_numpys(distribution, size, num_classes):
    values = DISTRIBUTIONS[distribution](np.random.default_rng(0), size).astype("f4")
    binner = fit(values, num_classes)
    assert_numpy_quantiles(binner, values)
    assert_numpy_statistics(binner, values)


def test_labels_are_scikit_learns():
    values = np.random.default_rng(0).lognormal(size=(10_000, 1)).astype("f4")
    peer = KBinsDiscretizer(14, encode="ordinal", quantile_method="linear", subsample=None).fit_transform(values)
    assert fit(values, 14).transform(torch.from_numpy(values)).tolist() == peer.ravel().tolist()


def test_more_values_than_torch_quantile_takes():
    values = np.random.default_rng(0).random(2**24 + 1, dtype="f4")
    whole = fit(values, 2)
    assert_numpy_quantiles(whole, values)
    in_items = RriOrdinalBinner.fit_from_iterable(np.array_split(values, 100), num_classes=2)
    assert in_items.to_dict() == whole.to_dict()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.uint8])
def test_any_dtype(dtype):
    values = (torch.rand(1000, generator=torch.Generator().manual_seed(0)) * 200).to(dtype)
    binner = fit(values, 2)
    assert_numpy_quantiles(binner, values.double().numpy())
    assert binner.edges.dtype == binner.bin_means.dtype == binner.bin_counts.dtype == torch.float32


def test_the_order_and_grouping_of_samples_change_no_bit():
    values = torch.from_numpy(np.random.default_rng(0).lognormal(size=200_000))
    regrouped = RriOrdinalBinner.fit_from_iterable(values.sort().values.chunk(77))
    assert regrouped.to_dict() == fit(values, 15).to_dict()


@pytest.mark.parametrize(
    ("values", "counts"),
    [
        ([0] * 12 + [4, 9], [12, 1, 1]),
        ([0] * 6 + [2, 2, 2, 5, 7], [6, 3, 2]),
        ([-9, -4] + [0] * 12, [1, 1, 12]),
        ([1, 2, 3] + [5] * 20 + [6, 7, 8, 9, 10, 11], [3, 20, 3, 3]),
        ([-0.0] * 6 + [0.0] * 6 + [4, 9], [12, 1, 1]),
        (np.arange(100) * 1e-10, [20] * 5),
        (1 + np.arange(4) * 2.0**-23, [1] * 4),
    ],
)
def test_small_cases(values, counts):
    values = np.array(values, dtype="f4")
    binner = fit(values, len(counts))
    assert binner.bin_counts.tolist() == counts
    assert_numpy_statistics(binner, values)


@pytest.mark.parametrize(("heavy", "n_heavy", "position"), [(0, 30_000, 0), (1e3, 9_000, 14)])
def test_a_heavy_value_gets_a_class_and_the_rest_is_split_evenly(heavy, n_heavy, position):
    values = np.random.default_rng(0).lognormal(size=100_000).astype("f4")
    values[:n_heavy] = heavy
    binner = fit(values, 15)
    counts = binner.bin_counts.tolist()
    assert counts.pop(position) == n_heavy
    assert counts == pytest.approx([(100_000 - n_heavy) / 14] * 14, abs=2)
    assert_numpy_statistics(binner, values)


def test_zeros_of_both_signs_share_a_class_in_a_large_sample():
    values = np.random.default_rng(0).normal(size=100_000).astype("f4")
    values[:3000], values[3000:3500], values[3500:3600] = -0.0, 0.0, 1e-44
    assert_numpy_statistics(fit(values, 2), values)


@pytest.mark.parametrize("values", [[0.0], [3.0] * 5, [0, 0, 1, 1], [-1e30, 0, 0, 1e-30], [-2.0, -1.0], [0, 3.4e38]])
def test_fewer_distinct_values_than_classes(values):
    values = torch.tensor(values, dtype=torch.float32)
    with pytest.warns(UserWarning, match=f"only {len(values.unique())} distinct values for 5 classes"):
        binner = fit(values, 5)
    assert binner.is_fitted and (binner.edges.diff() > 0).all()
    assert binner.bin_means[binner.transform(values)].tolist() == values.tolist()
    assert torch.stack([binner.bin_means, binner.bin_stds, binner.class_priors()]).isfinite().all()


def test_random_ties_leave_no_class_empty_and_few_much_too_large():
    rng, excess = np.random.default_rng(0), []
    for _ in range(300):
        num_classes = rng.integers(2, 7)
        sizes = np.ceil(rng.lognormal(1, 1.5, rng.integers(num_classes, 12))).astype(int)
        values = np.repeat(np.arange(len(sizes)), sizes).astype("f4")
        with warnings.catch_warnings(action="error"):
            binner = fit(values, num_classes)
        assert binner.bin_counts.all() and (binner.edges.diff() > 0).all()
        assert_numpy_statistics(binner, values)

        plain = np.quantile(values, np.arange(1, num_classes) / num_classes)
        if not np.allclose(binner.edges, plain):
            assert not np.bincount(plain.searchsorted(values), minlength=num_classes).all()
            splits = combinations(sizes.cumsum()[:-1], num_classes - 1)
            best = min(np.square(np.diff([0, *cuts, len(values)])).sum() for cuts in splits)
            excess.append(binner.bin_counts.square().sum().item() / best)
    assert len(excess) > 100
    assert np.mean(excess) < 1.005 and max(excess) < 1.15


@pytest.mark.parametrize("num_classes", [15, 60])
def test_counts_with_a_long_thin_tail_fill_every_class(num_classes):
    rng = np.random.default_rng(0)
    for exponent in rng.uniform(1.2, 2.2, 8):
        values = (rng.zipf(exponent, 20_000) * rng.choice([-1, 1])).astype("f4")
        binner = fit(values, num_classes)
        assert binner.bin_counts.all() and (binner.edges.diff() > 0).all()


def test_a_target_beyond_float32_is_refused():
    with pytest.raises(ValueError, match="Rescale"):
        fit(np.array([1.0, 2.0, 1e300]), 2)
