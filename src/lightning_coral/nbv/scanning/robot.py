"""A simulated robot with a depth camera, to try a `Scanner` on a mesh."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lightning_coral.arrays import to_float64
from lightning_coral.files import StrPath
from lightning_coral.geometry.input_checks import as_mesh
from lightning_coral.geometry.surface import Surface
from lightning_coral.nbv.planning.export import export_scan
from lightning_coral.nbv.scanning.ground_robot import GroundRobot
from lightning_coral.nbv.scanning.paths import along, path_length
from lightning_coral.nbv.scanning.pictures import plot_scan
from lightning_coral.nbv.scanning.simulated_floor import SimulatedFloor
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.observation import Observation, inside
from lightning_coral.nbv.scenes.poses import reachable, sample_poses
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scenes.volumes import object_volume, room_volume

_GAP_SAMPLES = 500  # along the volume's length


class SimulatedRobot:
    """A depth camera in a mesh. It follows any path, and measures how near to the mesh that came.

    Args:
        vertices: The mesh's vertices, `[V, 3]`.
        faces: Its triangles, `[F, 3]`.
        rig: The `layout`, the `up` axis and the sensor, as in `data.rig`.
        robot: A `GroundRobot`, or None for a camera that flies.
        volume: The working volume's corners, `[2, 3]`. By default that is a box round the whole mesh.
        seed: The seed of the first pose and of the sensor's noise.

    Attributes:
        volume: The working volume.
        up: The up direction, `[3]`.
        captures: The views so far.
        paths: The way `[N, 3]` to each of them. The first has no length.
        gaps: The least distance to the mesh along each path: the camera's, or that of a `GroundRobot`'s cylinder to
            all but the floor.
    """

    def __init__(
        self,
        vertices: Any,
        faces: Any,
        rig: Mapping[str, Any] | None = None,
        *,
        robot: GroundRobot | None = None,
        volume: Any = None,
        seed: Any = 0,
    ) -> None:
        vertices, faces = as_mesh(vertices, faces)
        self._rig = Rig(**rig or {})
        self._surface = Surface(vertices, faces)
        self._rng = np.random.default_rng(seed)
        if volume is None:
            fit = room_volume if self._rig.layout == "room" else object_volume
            volume = fit(vertices[np.unique(faces)])
        self.volume = to_float64(volume)
        self.up = self._rig.upright[:, 2]
        self._floor = robot and SimulatedFloor(vertices, faces, self._rig, robot)

        self.captures: list[Capture] = []
        self.paths: list[np.ndarray] = []
        self.gaps: list[float] = []

    def start(self, clearance: float) -> Capture:
        """Take the first view, from a random pose that has the free space which `Scanner` expects round it.

        Args:
            clearance: The scanner's clearance.
        """
        poses = self._floor.starts(self.volume, clearance, self._rng) if self._floor else self._starts(clearance)
        for pose in poses:
            return self.go_and_look(pose[None, :3, 3], pose)
        raise ValueError(
            f"No first pose sees the mesh and has the room that a clearance of {clearance:g} needs, on a floor if the "
            "robot rolls. Check the layout, and that the clearance and the sensor's range are in the mesh's units."
        )

    def go_and_look(self, path: np.ndarray, pose: np.ndarray) -> Capture:
        """Follow a path, and take a view.

        Args:
            path: The way's corners, `[N, 3]`.
            pose: The camera-to-world matrix at its end.
        """
        rig = self._rig
        depth = rig.sensor.render(self._surface, pose, rig.noise, self._rng).depth
        rig.limit(depth)
        self.captures.append(Capture(depth, rig.sensor.intrinsics, pose, rig.max_depth))
        self.paths.append(path)
        self.gaps.append(self._least_gap(path))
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

    def _starts(self, clearance: float) -> Iterator[np.ndarray]:
        """Poses in the air that have room, and a surface straight ahead."""
        poses = sample_poses(self._rig, self.volume, self._rng)
        eyes = poses[:, :3, 3]
        has_room = self._surface.point_distances(eyes) > (2.5 * clearance) ** 2
        if self._rig.layout == "room":
            has_room &= eyes @ self.up > (self.volume @ self.up).min() + 1.5 * clearance
        for pose in poses[has_room & reachable(self._rig, self._surface, poses, self.volume)]:
            ahead = self._surface.cast(pose[:3, 3], pose[None, :3, 2])
            self._rig.limit(ahead)
            if 0 < ahead[0] < np.inf:
                yield pose

    def _least_gap(self, path: np.ndarray) -> float:
        spacing = np.ptp(self.volume, axis=0).max() / _GAP_SAMPLES
        trace = along(path, np.arange(0, path_length(path) + spacing, spacing))
        if self._floor:
            return float(self._floor.gaps(trace).min())
        return float(np.sqrt(self._surface.point_distances(trace).min()))
