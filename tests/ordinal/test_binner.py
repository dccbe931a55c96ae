"""A binner's conversions, and its JSON file."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from coral_pytorch.dataset import levels_from_labelbatch
from torch.testing import assert_close

from lightning_coral import CoralLoss, RriOrdinalBinner, ordinal_labels_to_levels

REFERENCE = Path(__file__).parents[3] / "shared" / "reference"


@pytest.fixture
def binner():
    return RriOrdinalBinner(4, torch.tensor([0.0, 1.0, 3.0]))


@pytest.fixture
def fitted():
    return RriOrdinalBinner.fit_from_iterable([torch.randn(500, generator=torch.Generator().manual_seed(0)).exp()])


def test_a_value_on_an_edge_takes_the_lower_class(binner):
    labels = binner.transform(torch.tensor([[-5, 0, 1e-9], [1, 3, 3.1]]).T)
    assert_close(labels, torch.tensor([0, 1, 0, 2, 1, 3]))
    assert binner.transform(torch.tensor(2)).tolist() == [2]
    assert binner.transform(torch.empty(0, 3)).shape == (0,)


def test_float64_values_fall_where_they_were_counted():
    values = torch.tensor([0.1] * 5 + [0.2, 0.3], dtype=torch.float64)
    binner = RriOrdinalBinner.fit_from_iterable([values], num_classes=2)
    assert binner.transform(values).bincount().tolist() == binner.bin_counts.tolist() == [5, 2]


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_non_finite_values_have_no_class(binner, value):
    with pytest.raises(ValueError, match="NaN or inf"):
        binner.transform(torch.tensor([1.0, value]))


def test_levels_are_coral_pytorchs(binner):
    labels = torch.tensor([[0, 3], [2, 1]])
    expected = levels_from_labelbatch(labels.flatten(), 4)
    assert_close(binner.labels_to_levels(labels), expected.view(2, 2, 3))
    assert_close(ordinal_labels_to_levels(labels, num_classes=4), expected.view(2, 2, 3))
    assert_close(binner.rri_to_levels(torch.tensor([[-1, 4], [2, 0.5]])), expected)


def test_midpoints(binner):
    assert binner.class_midpoints().tolist() == [-0.5, 0.5, 2, 4]
    assert RriOrdinalBinner(2, torch.ones(1), torch.tensor([0.0, 7.0])).class_midpoints().tolist() == [0, 7]
    with pytest.raises(ValueError, match="at least 3 classes"):
        RriOrdinalBinner(2, torch.ones(1)).class_midpoints()


def test_priors(binner):
    assert binner.class_priors().tolist() == [0.25] * 4
    binner.bin_counts = torch.tensor([4.0, 0, 3, 1])
    assert binner.class_priors().tolist() == [0.5, 0, 0.375, 0.125]
    assert binner.threshold_priors().tolist() == [0.5, 0.5, 0.125]


def test_expectation_prefers_means_to_midpoints(binner):
    probs = torch.tensor([[[0.5, 0, 0, 0.5]]])
    assert binner.expected_from_probs(probs).tolist() == [[1.75]]
    binner.bin_means = torch.tensor([-1.0, 0.5, 2, 9])
    assert binner.expected_from_probs(probs).tolist() == [[4]]
    with pytest.raises(ValueError, match=r"\[\.\.\., 4\]"):
        binner.expected_from_probs(torch.ones(3))


@pytest.mark.parametrize("unfitted", [RriOrdinalBinner(), RriOrdinalBinner(1), RriOrdinalBinner(4, torch.ones(2))])
def test_an_unfitted_binner_does_nothing(unfitted, tmp_path):
    assert not unfitted.is_fitted
    calls = dict.fromkeys(["transform", "labels_to_levels", "rri_to_levels", "expected_from_probs"], (torch.ones(4),))
    calls |= dict.fromkeys(["class_midpoints", "class_priors", "threshold_priors", "to_dict"], ())
    for name, arguments in (calls | {"save": (tmp_path / "b.json",)}).items():
        with pytest.raises(RuntimeError, match="not fitted"):
            getattr(unfitted, name)(*arguments)
    assert not any(tmp_path.iterdir())


def test_the_file_gives_every_bit_back(fitted, tmp_path):
    path = fitted.save(tmp_path / "b.json")
    assert set(json.loads(path.read_text())) == {"num_classes", "edges", "bin_means", "bin_stds", "bin_counts", "span"}
    assert_close(vars(RriOrdinalBinner.load(path)), vars(fitted), rtol=0, atol=0)


def test_saving_keeps_an_existing_file_unless_told(binner, fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = binner.save("new/b.json"), fitted.save("new/b.json")
    assert (first, second) == (tmp_path.resolve() / "new/b.json", tmp_path.resolve() / "new/b-1.json")
    assert json.loads(first.read_text()) == {"num_classes": 4, "edges": [0, 1, 3]}
    assert fitted.save("new/b.json", overwrite=True) == first
    assert first.read_text() == second.read_text()


def test_equal_neighbouring_edges_load():
    binner = RriOrdinalBinner.from_dict({"num_classes": 4, "edges": [0, 0, 1], "bin_means": None})
    assert binner.transform(torch.tensor([0, 0.5, 2])).tolist() == [0, 2, 3]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("num_classes", value) for value in (None, 1, 2.5, "3")],
        *[("edges", value) for value in (None, [1, 0], [0, torch.nan], [0, 1e300], [0], [[0, 1]], ["0", "1"], 1)],
        ("bin_means", [0, 1]),
        ("bin_means", [0, None, 2]),
        ("bin_stds", [0, -1, 0]),
        ("bin_counts", [1, 1, 1, 1]),
    ],
)
def test_a_bad_payload_names_its_field(field, value):
    with pytest.raises(ValueError, match=field):
        RriOrdinalBinner.from_dict({"num_classes": 3, "edges": [0, 1]} | {field: value})


@pytest.mark.parametrize("content", [b"", b'{"num_classes": 3, "edg', b"[1, 2]", b"PK\x03\x04\xff\xfe"])
def test_a_bad_file_is_named(content, tmp_path):
    (tmp_path / "b.json").write_bytes(content)
    with pytest.raises(ValueError, match=r"b\.json is not a valid binner"):
        RriOrdinalBinner.load(tmp_path / "b.json")


@pytest.mark.skipif(not REFERENCE.exists(), reason="needs files written by ARIA-NBV")
def test_aria_nbvs_files_load_and_refit_to_the_same_bins():
    stored = RriOrdinalBinner.load(REFERENCE / "aria_binner.json")
    assert stored.to_dict() == json.loads((REFERENCE / "aria_binner.json").read_text())
    samples = RriOrdinalBinner.load_fit_data(REFERENCE / "aria_fit_data.pt")
    span = samples.min().item(), samples.max().item()  # which ARIA-NBV does not store
    refitted = RriOrdinalBinner.fit_from_iterable([samples])
    assert_close(vars(refitted), vars(stored) | {"span": span}, rtol=1e-5, atol=0)


def test_a_hand_made_binner_with_the_wrong_lengths_is_refused():
    with pytest.raises(ValueError, match="`bin_means` has 1 values"):
        RriOrdinalBinner(3, torch.tensor([1.0, 2.0]), bin_means=torch.ones(1))
    for binner in (RriOrdinalBinner(3, torch.arange(4.0)), RriOrdinalBinner(edges=torch.arange(2.0))):
        with pytest.raises(ValueError, match="K-1 inner edges"):
            CoralLoss(3, binner=binner)


def test_binners_stay_on_the_cpu_when_built_on_the_meta_device():
    with torch.device("meta"):
        unfitted, given = RriOrdinalBinner(), RriOrdinalBinner.from_dict({"num_classes": 3, "edges": [0, 1]})
    assert unfitted.edges.is_cpu and not unfitted.is_fitted
    assert given.edges.tolist() == [0, 1]


def test_a_masked_value_has_no_class_and_is_no_edge(binner):
    values = np.ma.masked_equal([-9999, 0.5, 2], -9999)
    with pytest.raises(ValueError, match="compressed"):
        binner.transform(values)
    assert binner.transform(values[1:]).tolist() == binner.transform(values.compressed()).tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"`edges`.*finite"):
        RriOrdinalBinner(4, values)
