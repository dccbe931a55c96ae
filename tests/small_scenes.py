"""Small scenes and settings for the tests of `nbv` and `cli`."""

import numpy as np
import trimesh

from lightning_coral.nbv.scenes.rig import Rig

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
