"""A recorded sequence in the 7-Scenes layout: depth images with their poses, and a reference mesh."""

import hashlib
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from lightning_coral.geometry import MESH_SUFFIXES
from lightning_coral.geometry.threads import thread_map
from lightning_coral.nbv.scenes.cameras import Capture, as_poses
from lightning_coral.nbv.scenes.generated import Mesh
from lightning_coral.nbv.scenes.intrinsics import as_intrinsics
from lightning_coral.nbv.scenes.mesh_files import MeshFile
from lightning_coral.nbv.scenes.observation import inside
from lightning_coral.nbv.scenes.poses import read_numbers
from lightning_coral.nbv.scenes.rig import MAX_VIEWS, Rig
from lightning_coral.nbv.scenes.scans import Scan, set_stage

DEPTH_SUFFIX, POSE_SUFFIX, INTRINSICS = ".depth.png", ".pose.txt", "camera-intrinsics.txt"
_MAX_PIXELS = 160 * 120  # of a frame: larger ones are thinned


@dataclass
class Recording:
    """A folder of frames that has not been read yet. Its views are its frames, in the order of their names."""

    name: str
    path: Path

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the mesh, the intrinsics and the frames."""
        digest = hashlib.sha256(self._mesh.digest.encode())
        for file in (self.path / INTRINSICS, *(file for frame in self._frames for file in frame)):
            if not file.exists():
                raise FileNotFoundError(f"The recording lacks {file}. Add it.")
            digest.update(file.read_bytes())
        return digest.hexdigest()

    def load(self) -> Mesh:
        """The reference mesh's vertices and faces."""
        return self._mesh.load()

    def scan(self, mesh: Mesh, rig: Rig, rng: np.random.Generator) -> Scan:
        """The frames. One whose pose is not finite, as trackers write when they are lost, is invalid."""
        intrinsics = read_numbers(self.path / INTRINSICS)
        intrinsics = as_intrinsics(intrinsics[:3, :3] if intrinsics.shape == (4, 4) else intrinsics.squeeze())
        poses = [read_numbers(file) for _, file in self._frames]
        valid = np.array([np.isfinite(pose).all() for pose in poses])
        for view, (_, file) in enumerate(self._frames):
            pose = poses[view].reshape(4, 4) if poses[view].size == 16 else poses[view]
            poses[view] = as_poses(pose, str(file)) if valid[view] else np.eye(4)

        def read(view: int) -> Capture:
            capture = Capture.from_image(self._frames[view][0], intrinsics, poses[view], scale=rig.depth_scale)
            return capture.thinned(_MAX_PIXELS)

        captures = thread_map(read, range(len(poses)))
        if len({(capture.depth.shape, capture.intrinsics.tobytes()) for capture in captures}) > 1:
            raise ValueError("Its depth images differ in size. Give each camera's frames a folder of their own.")
        depths = np.array([capture.depth for capture in captures], np.float32)
        depths[~valid[:, None, None] | (depths < rig.near) | (depths > (rig.far or np.inf))] = 0
        stage = set_stage(mesh, rig.layout, rng)
        depths /= stage.scale
        scan = Scan(stage, captures[0].intrinsics, stage.place(np.array(poses)), valid, depths, has_background=True)
        self._check_fit(scan)
        if rig.layout == "object" and len(inside(stage.volume, scan.poses[valid, :3, 3])) > 0.8 * valid.sum():
            advice = "If it shows a room, set data.rig.layout=room."
            warnings.warn(f"The cameras of {self.name} stand inside its working volume. {advice}", stacklevel=1)
        return scan

    @cached_property
    def _frames(self) -> list[tuple[Path, Path]]:
        """Each frame's depth image and pose file. Sorting by length first puts frame 9 before frame 10."""
        images = sorted(self.path.glob(f"[!.]*{DEPTH_SUFFIX}"), key=lambda image: (len(image.name), image.name))
        if len(images) > MAX_VIEWS:
            raise ValueError(f"It has {len(images):,} frames, over the limit of {MAX_VIEWS:,}. Keep every n-th.")
        return [(image, image.with_name(image.name.removesuffix(DEPTH_SUFFIX) + POSE_SUFFIX)) for image in images]

    @cached_property
    def _mesh(self) -> MeshFile:
        meshes = sorted(file for file in self.path.glob("[!.]*") if file.suffix.lower() in MESH_SUFFIXES)
        meshes = [file for file in meshes if file.stem == "mesh"] or meshes
        if len(meshes) != 1:
            found = [file.name for file in meshes]
            raise ValueError(f"A recording needs one reference mesh, and it has {found}. Name that one mesh.ply.")
        return MeshFile(self.name, meshes[0])

    def _check_fit(self, scan: Scan) -> None:
        """Warn if the frames miss the mesh, since labels would then measure a mistake."""
        views = np.flatnonzero(scan.valid)[:: len(scan.valid) // 20 + 1]
        clouds = [Capture(scan.depths[view], scan.intrinsics, scan.poses[view]).points()[::10] for view in views]
        points = inside(scan.stage.volume, np.concatenate([np.empty((0, 3)), *clouds]))
        if len(points) and np.median(scan.stage.surface.point_distances(points)) > 0.03**2:
            warnings.warn(
                f"The frames of {self.name} do not lie on its mesh. Check data.rig.depth_scale and the intrinsics, "
                "and that the poses go from camera to world, with z forward and y down.",
                stacklevel=1,
            )
