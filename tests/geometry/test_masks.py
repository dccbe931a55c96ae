"""A masked array gives what the array without its masked rows gives."""

import numpy as np
import pytest
import torch
from geometry import scenes

from lightning_coral.geometry import RriOracle, point_mesh_distance

RNG = np.random.default_rng(0)
VERTICES, FACES = scenes.blob(RNG)
POINTS, VIEW = (scenes.cloud(RNG, VERTICES, FACES, 40) for _ in range(2))


def with_masked_rows(array, hidden=-9999):
    """Two more rows in front: one that is wholly masked, and one that is masked in part."""
    padded = np.ma.array(np.vstack([np.full((2, 3), hidden, array.dtype), array]))
    padded[0] = padded[1, 2] = np.ma.masked
    return padded


def errors(*inputs):
    return [x.item() for x in vars(point_mesh_distance(*inputs)).values()]


@pytest.mark.parametrize("hidden", [-9999, np.nan])
@pytest.mark.parametrize("form", [np.ma.array, list])
def test_masked_points_are_left_out(hidden, form):
    points, view = (form(with_masked_rows(x, hidden)) for x in (POINTS, VIEW))
    assert errors(points, VERTICES, FACES) == errors(POINTS, VERTICES, FACES)
    oracle = RriOracle(VERTICES, FACES)
    expected = oracle.score(POINTS, [VIEW, VIEW[:10], VIEW[:0]]).rri
    assert torch.equal(oracle.score(points, [view, view[:12], view[:2]]).rri, expected)
    lengths = np.ma.array([42, 12, 42], mask=[0, 0, 1])
    assert torch.equal(oracle.score(points, np.ma.stack([with_masked_rows(VIEW, hidden)] * 3), lengths).rri, expected)


@pytest.mark.parametrize(
    "mesh",
    [
        (VERTICES, with_masked_rows(FACES)),
        (with_masked_rows(VERTICES, np.inf), np.vstack([[0, 2, 3], FACES + 2, [4, 1, 5]])),
    ],
    ids=["faces", "vertices"],
)
def test_masked_parts_of_a_mesh_are_left_out(mesh):
    assert errors(POINTS, *mesh) == errors(POINTS, VERTICES, FACES)
    for options in ({}, {"surface_samples": 100}):
        found, expected = (RriOracle(*x, **options).score(POINTS, [VIEW]).rri for x in (mesh, (VERTICES, FACES)))
        assert torch.equal(found, expected)


def test_gradients_pass_beside_masks():
    vertices = torch.tensor(VERTICES, requires_grad=True)
    masked = point_mesh_distance(with_masked_rows(POINTS), vertices, with_masked_rows(FACES)).bidirectional
    plain = point_mesh_distance(POINTS, vertices, FACES).bidirectional
    assert torch.equal(*(torch.autograd.grad(error, vertices)[0] for error in (masked, plain)))


def test_a_mask_that_leaves_nothing_is_named():
    with pytest.raises(ValueError, match="all masked"):
        point_mesh_distance(np.ma.masked_all((2, 3)), VERTICES, FACES)
    with pytest.raises(ValueError, match="Every face is masked"):
        RriOracle(np.ma.masked_all(VERTICES.shape), FACES)
