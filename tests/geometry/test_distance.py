import numpy as np
import pytest
import torch
from geometry import brute_force, scenes

from lightning_coral.geometry import point_mesh_distance


def case(make=scenes.blob, count=100):
    rng = np.random.default_rng(0)
    vertices, faces = make(rng)
    return tuple(torch.from_numpy(x) for x in (scenes.cloud(rng, vertices, faces, count), vertices, faces))


@pytest.mark.parametrize("make", scenes.MESHES)
def test_values_match_brute_force(make):
    inputs = case(make)
    accuracy, completeness, _ = brute_force.scores(*(x.numpy() for x in inputs))
    found = point_mesh_distance(*inputs)
    assert found.accuracy.item() == pytest.approx(accuracy, rel=1e-7)
    assert found.completeness.item() == pytest.approx(completeness, rel=1e-7)
    assert found.bidirectional == found.accuracy + found.completeness


@pytest.mark.parametrize("size", [0.1, 2.0], ids=["nearest at corners and edges", "nearest inside"])
def test_gradcheck(size):
    rng = np.random.default_rng(0)
    vertices = torch.tensor(scenes.scattered(rng, 5, size).reshape(-1, 3), requires_grad=True)
    faces = torch.cat([torch.arange(15).view(5, 3), torch.tensor([[0, 4, 8], [2, 1, 9]])])
    points = torch.tensor(rng.normal(size=(12, 3)), requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda p, v: tuple(vars(point_mesh_distance(p, v, faces)).values()), (points, vertices)
    )


@pytest.mark.parametrize("make", [scenes.slivers, scenes.zero_area, scenes.copies])
def test_gradients_on_degenerate_meshes(make):
    """The gradient of a squared distance is twice the offset, and moving everything together changes nothing."""
    points, vertices, faces = case(make)
    accuracy = point_mesh_distance(points.requires_grad_(), vertices.requires_grad_(), faces).accuracy
    accuracy.backward()
    assert (points.grad * len(points) / 2).square().sum(1).mean().item() == pytest.approx(accuracy.item(), rel=1e-7)
    torch.testing.assert_close(points.grad.sum(0), -vertices.grad.sum(0))


def test_a_point_on_the_mesh_has_zero_gradient():
    points = torch.eye(3, requires_grad=True)
    point_mesh_distance(points, torch.eye(3), torch.tensor([[0, 1, 2], [1, 1, 1]])).bidirectional.backward()
    assert points.grad.abs().max() < 1e-12


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_dtypes(dtype):
    points, vertices, faces = case()
    points = points.to(dtype).requires_grad_()
    found = point_mesh_distance(points, vertices, faces.int()).bidirectional
    assert found.dtype == torch.promote_types(dtype, torch.float32)
    assert found.item() == pytest.approx(point_mesh_distance(points.double(), vertices, faces).bidirectional.item())
    found.backward()
    assert points.grad.dtype == dtype


def test_strided_inputs():
    inputs = case()
    strided = (x.T.contiguous().T for x in inputs)
    assert point_mesh_distance(*strided).bidirectional == point_mesh_distance(*inputs).bidirectional


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_in_and_out():
    points, vertices, faces = (x.cuda() for x in case())
    found = point_mesh_distance(points.requires_grad_(), vertices, faces).bidirectional
    found.backward()
    assert found.is_cuda and points.grad.is_cuda
    assert found.item() == point_mesh_distance(*case()).bidirectional.item()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": torch.empty(0, 3)}, "`points` is empty"),
        ({"points": torch.ones(1, 4, 3)}, r"`points` must be .* \[N, 3\]"),
        ({"points": torch.tensor([[0, 0, 0], [0, torch.nan, 0]])}, "`points` has non-finite .* row 1"),
        ({"points": torch.full((1, 3), 1e200, dtype=torch.float64)}, "beyond 1e"),
        ({"vertices": torch.eye(3).log()}, "`vertices` has non-finite"),
        ({"faces": torch.tensor([[0, 1, 2], [1, 2, 3]])}, r"out of range: face 1 is \[1, 2, 3\]"),
        ({"faces": torch.tensor([[0, 1, -1]])}, "out of range"),
        ({"faces": torch.tensor([[0.0, 1, 2]])}, "must be integers"),
        ({"faces": torch.tensor([[0, 1, 2, 0]])}, "cut into triangles"),
        ({"faces": torch.empty(0, 3)}, "`faces` is empty"),
    ],
)
def test_bad_input(change, message):
    good = {"points": torch.ones(1, 3), "vertices": torch.eye(3), "faces": torch.tensor([[0, 1, 2]])}
    with pytest.raises(ValueError, match=message):
        point_mesh_distance(**good | change)


def test_an_array_of_integers_is_not_rounded_to_float32():
    vertices = torch.eye(3, dtype=torch.float64) + 2**24
    points = torch.tensor([[2**24 + 3, 2**24, 2**24]], dtype=torch.int32).numpy()
    assert point_mesh_distance(points, vertices, torch.tensor([[0, 1, 2]])).accuracy.item() == 4
