"""A simulated robot with a depth camera, to try a `Scanner` on a mesh."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lightning_coral.arrays import to_float64
from lightning_coral.files import StrPath
from lightning_coral.geometry.input_checks import as_mesh
from lightning_coral.geometry.surface import Surface
from lightning_coral.nbv.planning.export import export_scan
from lightning_coral.nbv.scanning.pictures import plot_scan
from lightning_coral.nbv.scanning.routes import along, path_length
from lightning_coral.nbv.scenes.cameras import Capture
from lightning_coral.nbv.scenes.observation import Observation, inside
from lightning_coral.nbv.scenes.poses import reachable, sample_poses
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.volumes import object_volume, room_volume

_GAP_SAMPLES = 500  # along the volume's length


class SimulatedRobot:
    """A flying depth camera in a mesh. It follows any path, and measures how near to the mesh that came.

    Args:
        vertices: The mesh's vertices, `[V, 3]`.
        faces: Its triangles, `[F, 3]`.
        rig: The `layout`, the `up` axis and the sensor, as in `data.rig`.
        volume: The working volume's corners, `[2, 3]`. By default that is a box round the whole mesh.
        seed: The seed of the first pose and of the sensor's noise.

    Attributes:
        volume: The working volume.
        up: The up direction, `[3]`.
        captures: The views so far.
        paths: The way `[N, 3]` to each of them. The first has no length.
        gaps: The least distance from each path to the mesh.
    """

    def __init__(
        self, vertices: Any, faces: Any, rig: Mapping[str, Any] | None = None, *, volume: Any = None, seed: Any = 0
    ) -> None:
        vertices, faces = as_mesh(vertices, faces)
        self._rig, self._surface, self._rng = Rig(**rig or {}), Surface(vertices, faces), np.random.default_rng(seed)
        fit = room_volume if self._rig.layout == "room" else object_volume
        self.volume = fit(vertices[np.unique(faces)]) if volume is None else to_float64(volume)
        self.up = self._rig.upright[:, 2]
        self.captures: list[Capture] = []
        self.paths: list[np.ndarray] = []
        self.gaps: list[float] = []

    def start(self, clearance: float) -> Capture:
        """Take the first view, from a random pose that has the free space which `Scanner` expects round it.

        Args:
            clearance: The scanner's clearance.
        """
        poses = sample_poses(self._rig, self.volume, self._rng)
        is_clear = self._surface.point_distances(poses[:, :3, 3]) > (2.5 * clearance) ** 2
        for pose in poses[is_clear & reachable(self._rig, self._surface, poses, self.volume)]:
            self._rig.limit(ahead := self._surface.cast(pose[:3, 3], pose[None, :3, 2]))
            if 0 < ahead[0] < np.inf:
                return self.go_and_look(pose[None, :3, 3], pose)
        raise ValueError(
            f"No first pose sees the mesh and has 2.5 clearances of {clearance:g} round it. Check the layout, and that "
            "the clearance and the sensor's range are in the mesh's units."
        )

    def go_and_look(self, path: np.ndarray, pose: np.ndarray) -> Capture:
        """Follow a path, and take a view.

        Args:
            path: The way's corners, `[N, 3]`.
            pose: The camera-to-world matrix at its end.
        """
        rig, step = self._rig, np.ptp(self.volume, axis=0).max() / _GAP_SAMPLES
        trace = along(path, np.arange(0, path_length(path) + step, step))
        depth = rig.sensor.render(self._surface, pose, rig.noise, self._rng).depth
        rig.limit(depth)
        self.captures.append(Capture(depth, rig.sensor.intrinsics, pose, rig.max_depth))
        self.paths.append(path)
        self.gaps.append(float(np.sqrt(self._surface.point_distances(trace).min())))
        return self.captures[-1]

    def export(self, path: StrPath) -> None:
        """Write the cloud and the cameras, with a colour for each view.

        Args:
            path: The PLY file to write. MeshLab, CloudCompare and Blender open it.
        """
        export_scan(path, Observation(self.captures, np.empty((0, 4, 4)), self.volume))

    def plot(self) -> Figure:
        """A picture of the cloud and of the robot's way, from above and from the side."""
        cloud = inside(self.volume, np.concatenate([capture.points() for capture in self.captures]))
        return plot_scan(cloud, self.paths, np.array([capture.pose for capture in self.captures]), self._rig.upright)
