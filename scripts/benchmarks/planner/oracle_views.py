"""The meshes and noisy depth views that the oracle's benchmarks score."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
import trimesh
from torch import Tensor

from lightning_coral import RriResult
from lightning_coral.geometry import RriOracle, load_mesh
from lightning_coral.geometry.surface import Surface

DEPTH_NOISE = 0.005  # Standard deviation, as a share of the depth.
FIELD_OF_VIEW = np.radians(60)  # Horizontal.
SURFACE_SAMPLES = 100_000

# Name: the file, the up axis of a room, and the numbers of base views and of candidates.
WORKLOADS = {
    "living room": ("rooms/living_room.ply", 2, 4, 60),
    "staircase": ("rooms/staircase.ply", 1, 4, 60),
    "power drill": ("meshes/ycb_power_drill.ply", None, 2, 120),
}


@dataclass(frozen=True)
class Workload:
    vertices: Tensor
    faces: Tensor
    base: Tensor
    candidates: list[Tensor]

    @classmethod
    def render(
        cls,
        data: Path,
        name: str,
        size: tuple[int, int] = (128, 96),
        views: tuple[int, int] | None = None,
        noise: float = DEPTH_NOISE,
    ) -> Self:
        file, up, *default_views = WORKLOADS[name]
        base, candidates = views or default_views
        mesh = load_mesh(data / file)
        clouds = depth_views(*mesh, base + candidates, up, size, noise)
        return cls(*mesh, torch.cat(clouds[:base]), clouds[base:])

    def subdivided(self, chosen: np.ndarray | None = None) -> Self:
        """The same surface, with the chosen faces (by default all) cut in four."""
        vertices, faces = trimesh.remesh.subdivide(self.vertices.numpy(), self.faces.numpy(), chosen)
        return replace(self, vertices=torch.from_numpy(vertices), faces=torch.from_numpy(faces))

    def all_points(self) -> Tensor:
        return torch.cat([self.base, *self.candidates])

    def score(self, **options: object) -> RriResult:
        return RriOracle(self.vertices, self.faces, **{"weighting": "face"} | options).score(self.base, self.candidates)

    def share_of_diagonal(self, share: float) -> float:
        return share * (self.vertices.amax(0) - self.vertices.amin(0)).norm().item()


def data_folder(description: str) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds meshes/ and rooms/")
    return parser.parse_args().data


def print_header(*columns: str) -> None:
    print()
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def pixel_rays(forward: np.ndarray, up: np.ndarray, width: int, height: int) -> np.ndarray:
    """One direction per pixel, each of depth 1."""
    forward = forward / np.linalg.norm(forward)
    right = np.cross(forward, up)
    right /= np.linalg.norm(right)
    pitch = 2 * np.tan(FIELD_OF_VIEW / 2) / width
    x, y = np.meshgrid((np.arange(width) - (width - 1) / 2) * pitch, (np.arange(height) - (height - 1) / 2) * pitch)
    return forward + x.reshape(-1, 1) * right + y.reshape(-1, 1) * np.cross(forward, right)


def depth_views(
    vertices: Tensor, faces: Tensor, count: int, room_up: int | None, size: tuple[int, int], noise: float
) -> list[Tensor]:
    """Point clouds from random cameras around an object or, given its up axis, inside a room.

    The cameras depend on the mesh's shape alone, not on `size` or on how the mesh is cut.
    """
    surface = Surface(vertices.numpy(), faces.numpy())
    lower, upper = vertices.amin(0).numpy(), vertices.amax(0).numpy()
    centre, diagonal = (lower + upper) / 2, np.linalg.norm(upper - lower)
    up = np.eye(3)[2 if room_up is None else room_up]
    poses, errors = np.random.default_rng(0), np.random.default_rng(1)
    clouds = []
    while len(clouds) < count:
        forward = poses.normal(size=3)
        if room_up is None:
            origin = centre - forward / np.linalg.norm(forward) * diagonal * poses.uniform(0.8, 1.5)
        else:
            origin, forward = lower + (upper - lower) * poses.uniform(0.1, 0.9, 3), forward * (1 - 0.6 * up)
            # Pass over cameras that are outside the walls or inside the furniture.
            glimpse = surface.cast(origin, pixel_rays(forward, up, 16, 12))
            if np.isfinite(glimpse).mean() < 0.75 or np.median(glimpse) < 1.0:
                continue
        rays = pixel_rays(forward, up, *size)
        depth = surface.cast(origin, rays) * (1 + noise * errors.normal(size=len(rays)).clip(-4, 4))
        hit = np.isfinite(depth)
        clouds.append(torch.from_numpy(origin + rays[hit] * depth[hit, None]).float())
    return clouds
