import cv2
import igl
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from small_scenes import shape, small_rig

from lightning_coral.geometry.surface import Surface
from lightning_coral.nbv import Capture, look_at

K = np.array([[60.0, 0, 20.5], [0, 50, 11.25], [0, 0, 1]])
PADDED = np.block([[K, np.zeros((3, 1))], [np.zeros(3), 1]])


@pytest.mark.parametrize("max_pixels", [10_000, 100])
def test_opencv_projects_the_points_back_onto_their_pixels(max_pixels):
    pose, depth = look_at([1, -2, 0.7], [0.1, 0, 0.2]), np.random.default_rng(0).uniform(1, 3, (30, 40))
    points = Capture(depth, K, pose).thinned(max_pixels).points()
    to_camera = np.linalg.inv(pose)
    pixels = cv2.projectPoints(points, cv2.Rodrigues(to_camera[:3, :3])[0], to_camera[:3, 3].copy(), K, None)[0]
    columns, rows = pixels.reshape(-1, 2).round().astype(int).T
    np.testing.assert_allclose(pixels.reshape(-1, 2).T, [columns, rows], atol=1e-6)
    np.testing.assert_allclose(points @ to_camera[2, :3] + to_camera[2, 3], depth[rows, columns])
    assert len(points) == (1200 if max_pixels > 1200 else 80)


def test_our_view_equals_one_that_trimesh_and_libigl_render():
    mesh, rig, pose = shape(0), small_rig(noise=0), look_at([2, -2, 1], [0, 0.1, 0])
    camera = trimesh.scene.Camera(resolution=(rig.width, rig.height), focal=rig.sensor.intrinsics.diagonal()[:2])
    rays, pixels = camera.to_rays()  # OpenGL's way: y up, z backwards, and rows counted from the bottom
    directions = rays @ (pose[:3, :3] * [1, -1, -1]).T
    theirs = np.full((rig.height, rig.width), np.inf)
    for (column, row), direction in zip(pixels, directions, strict=True):
        if hits := igl.ray_mesh_intersect(pose[:3, 3].copy(), direction.copy(), mesh.vertices, mesh.faces, False):
            theirs[-1 - row, column] = min(hit[1] for hit in hits) * direction @ pose[:3, 2]

    ours = rig.sensor.render(Surface(mesh.vertices, mesh.faces), pose, rig.noise, np.random.default_rng(0)).depth
    assert np.isfinite(theirs).sum() > 100
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    points = Capture(theirs, rig.sensor.intrinsics, pose).points()
    assert igl.point_mesh_squared_distance(points, mesh.vertices, mesh.faces)[0].max() < 1e-10


@pytest.mark.parametrize(
    "form",
    [
        PADDED,
        PADDED[:3],
        PADDED.ravel(),
        PADDED[:3].ravel().tolist(),
        tuple(K.ravel()),
        torch.tensor(PADDED, dtype=torch.float32)[None],
        np.linalg.inv(np.linalg.inv(K)),
        [[60, 50, 20.5, 11.25]],
        {"width": 40, "cx": 20.5, "cy": 11.25, "fx": 60, "fy": 50},
    ],
)
def test_intrinsics_in_any_usual_form(form):
    np.testing.assert_allclose(Capture(np.ones((30, 40)), form, np.eye(4)).intrinsics, K)


def test_only_measured_pixels_become_points():
    depth = torch.tensor([[0, torch.nan, torch.inf, 2]])
    np.testing.assert_allclose(Capture(depth, np.eye(3), torch.eye(4)).points(), [[6, 0, 2]])


def test_a_depth_beyond_the_range_is_free_space_and_an_unknown_one_stays_unknown(tmp_path):
    capture = Capture([[0, np.nan, 65535, 2, 3.3, 3.4, np.inf]], K, np.eye(4), max_depth=torch.tensor(3.3))
    np.testing.assert_array_equal(capture.depth, [[0, np.nan, 0, 2, 3.3, np.inf, np.inf]])
    assert capture.thinned(2).max_depth == pytest.approx(3.3)
    Image.fromarray(np.array([[0, 65535, 3300, 3301]], np.uint16)).save(tmp_path / "depth.png")
    capture = Capture.from_image(tmp_path / "depth.png", K, np.eye(4), max_depth=3.3)
    np.testing.assert_allclose(capture.depth, [[0, 0, 3.3, np.inf]])
    assert capture.max_depth == 3.3 and Capture([[1e4]], K, np.eye(4)).max_depth is None


@pytest.mark.parametrize("target", [[0, 0, 1], [0, 0, -1], [1, 2, 3]])
def test_look_at_is_rigid_also_straight_up(target):
    pose = look_at([0, 0, 0], target)
    np.testing.assert_allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=1e-12)
    np.testing.assert_allclose(pose[:3, 2], target / np.linalg.norm(target), atol=1e-12)
    assert np.linalg.det(pose) > 0 and pose[2, 1] <= 1e-12


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"depth": np.ones((2, 2, 1))}, r"one depth image \[H, W\]"),
        ({"depth": -np.ones((2, 2))}, "must not be negative"),
        *(({"max_depth": bad}, "`max_depth` must be a length") for bad in (0, -1, np.nan, "3", True, [1, 2])),
        ({"intrinsics": K.T}, "Intrinsics must be.*Transpose it"),
        ({"intrinsics": K.ravel("F")}, "Transpose it"),
        ({"intrinsics": K / 2}, "scale only the first two rows"),
        ({"intrinsics": np.linalg.inv(K)}, "Invert it"),
        ({"intrinsics": [481.2, -480, 319.5, 239.5]}, "drop its sign"),
        ({"intrinsics": np.c_[K, [-6, 0, 0]]}, "Move that into the pose"),
        ({"intrinsics": K @ look_at([0, 0, 0], [1, 2, 3])[:3]}, "Move that into the pose"),
        ({"intrinsics": [[1.3, 0, 0, 0], [0, 1.7, 0, 0], [0, 0, -1, -0.2], [0, 0, -1, 0]]}, "renderer's projection"),
        ({"intrinsics": [0.9, 1.2, 0.5, 0.5], "depth": np.ones((48, 64))}, "multiply fx and cx by the width, 64"),
        ({"intrinsics": np.ma.masked_equal(K, 60)}, "masked"),
        *(
            ({"intrinsics": bad}, r"\[fx, fy, cx, cy\]")
            for bad in (None, "K.txt", {"fx": 1}, object(), [K, K], [1, 2, 3])
        ),
        ({"pose": np.ma.masked_equal(np.eye(4), 1)}, "masked"),
        ({"pose": np.eye(4)[:3]}, "4x4"),
        ({"pose": np.diag([1, -1, 1, 1])}, "mirroring"),
        ({"pose": look_at([1, 2, 3], [0, 0, 0]).T}, "last column"),
    ],
)
def test_a_bad_capture_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        Capture(**{"depth": np.ones((2, 2)), "intrinsics": K, "pose": np.eye(4)} | change)
