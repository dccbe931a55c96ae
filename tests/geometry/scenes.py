"""Seeded meshes and clouds, from the ordinary to the hostile. All are about one unit across."""

from pathlib import Path

import numpy as np
import pytest
import trimesh

from lightning_coral.geometry import RriOracle

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs the folder of real meshes")


def rotation(rng):
    return np.linalg.qr(rng.normal(size=(3, 3)))[0]


def soup(corners):
    return corners.reshape(-1, 3), np.arange(3 * len(corners)).reshape(-1, 3)


def scattered(rng, count, size):
    return rng.uniform(-1, 1, (count, 1, 3)) + size * rng.normal(size=(count, 3, 3))


def blob(rng):
    sphere = trimesh.creation.icosphere(2)
    return sphere.vertices.view(np.ndarray) * rng.uniform(0.7, 1, (len(sphere.vertices), 1)), np.array(sphere.faces)


def slivers(rng):
    """Caps and needles, from 1e-2 down to 1e-16 of their length in width."""
    corners = scattered(rng, 200, 0.2)
    along = rng.uniform(size=(200, 1)) * rng.integers(2, size=(200, 1))
    width = 10 ** rng.uniform(-16, -2, (200, 1)) * rng.normal(size=(200, 3))
    corners[:, 2] = corners[:, 0] + along * (corners[:, 1] - corners[:, 0]) + width
    return soup(corners)


def zero_area(rng):
    corners = scattered(rng, 150, 0.1)
    corners[:40, 1:] = corners[:40, :1]
    corners[40:80, 2] = corners[40:80, 1]
    corners[80:120, 2] = 2 * corners[80:120, 1] - corners[80:120, 0]
    return soup(corners)


def huge_and_tiny(rng):
    return soup(
        scattered(rng, 200, 10 ** rng.uniform(-7, 0, (200, 1, 1)) * np.where(np.arange(200) < 4, 1e6, 1)[:, None, None])
    )


def copies(rng):
    """More faces at one place than a leaf or a node can hold."""
    return soup(scattered(rng, 3, 0.5).repeat(70, 0))


def flat(rng):
    return soup(scattered(rng, 200, 0.1) * [1, 1, 0])


def nested(rng):
    """Each face is half the size of the last, which makes the tree as deep as it can be."""
    return soup((1 + scattered(rng, 200, 0.1) / 10) * 0.5 ** np.arange(200)[:, None, None])


def single(rng):
    return soup(scattered(rng, 1, 1))


MESHES = [blob, slivers, zero_area, huge_and_tiny, copies, flat, nested, single]


def cloud(rng, vertices, faces, count):
    """Noisy points on a part of the mesh, some strays, and duplicates of both."""
    corners = vertices[faces]
    corners = corners[np.abs(corners).max((1, 2)) < 10]
    part = corners[np.argsort(corners[:, 0] @ rng.normal(size=3))[: len(corners) // 3 + 1]]
    points = (rng.dirichlet(np.ones(3), count)[..., None] * part[rng.integers(len(part), size=count)]).sum(1)
    points += rng.normal(size=(count, 3)) * rng.choice([1e-4, 1e-2, 0.5], (count, 1), p=[0.45, 0.45, 0.1])
    points[rng.integers(count, size=count // 5)] = points[rng.integers(count, size=count // 5)]
    return points


class Labels:
    """A data set that labels on demand. It is here because a spawned worker cannot import a test module."""

    def __init__(self):
        self.mesh = soup(scattered(np.random.default_rng(0), 50, 0.2))
        self.oracle = RriOracle(*self.mesh, weighting="face")

    def __len__(self):
        return 4

    def __getitem__(self, index):
        rng = np.random.default_rng(index)
        base, *views = (cloud(rng, *self.mesh, 10_000) for _ in range(4))
        return self.oracle.score(base, views).rri
