"""Small scenes and settings for the tests of `nbv` and `cli`."""

import numpy as np
import trimesh
from PIL import Image

from lightning_coral.nbv.data.labels import SceneLabels
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.scans import simulate
from lightning_coral.nbv.scenes.sources import GeneratedScene

RIG = {"views": 32, "width": 48, "height": 36}
SMALL = [*(f"data.rig.{name}={value}" for name, value in RIG.items()), "data.val_states=4", "data.test_states=8"]


def small_rig(**changes):
    return Rig(**RIG | changes)


def shape(seed):
    """A ring beside a box, different for each seed."""
    rng = np.random.default_rng(seed)
    box = trimesh.creation.box(rng.uniform(0.4, 1.5, 3)).subdivide().subdivide()
    ring = trimesh.creation.torus(rng.uniform(0.4, 0.7), 0.15, major_sections=16, minor_sections=8)
    return trimesh.util.concatenate(box, ring.apply_translation(rng.uniform(-0.6, 0.6, 3)))


def write_shapes(folder, count, first=0):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(first, first + count):
        shape(seed).export(folder / f"shape{seed:02d}.ply")
    return folder


def label(vertices, faces, rig, surface_samples=None):
    return SceneLabels.measure(simulate((vertices, faces), rig, np.random.default_rng(0)), surface_samples)


def write_recording(folder, index=0, frames=20):
    """A furnished room in the 3DMatch layout, with a Kinect's marks in two corners. Returns the true captures."""
    rig = Rig("room", views=4 * frames, width=64, height=48)
    vertices, faces = GeneratedScene(1000 + index, rig, varied=True).load()
    labels = label(vertices, faces, rig, 100)
    captures = labels.observe(labels.starts[:frames], labels.starts[:0]).captures
    folder.mkdir(parents=True)
    trimesh.Trimesh(vertices, faces, process=False).export(folder / "mesh.ply")
    np.savetxt(folder / "camera-intrinsics.txt", labels.intrinsics)
    for number, capture in enumerate(captures):
        millimetres = np.minimum(capture.depth * 1000, 65535).round().astype(np.uint16)
        millimetres[0, 0], millimetres[-1, -1] = 0, 65535
        Image.fromarray(millimetres).save(folder / f"frame-{10 * number:06d}.depth.png")
        np.savetxt(folder / f"frame-{10 * number:06d}.pose.txt", capture.pose)
    return captures
