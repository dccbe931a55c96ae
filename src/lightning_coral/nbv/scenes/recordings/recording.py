"""A recorded sequence of depth images with their poses: as captures, and with a reference mesh as a scene."""

import hashlib
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from lightning_coral.files import StrPath
from lightning_coral.geometry.threads import thread_map
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.depth_scale import depth_scale_mistake, spread_evenly
from lightning_coral.nbv.scenes.cameras.intrinsics import image_size_mistake
from lightning_coral.nbv.scenes.generators.simple_scenes import Mesh
from lightning_coral.nbv.scenes.mesh_files import MeshFile
from lightning_coral.nbv.scenes.observation import inside
from lightning_coral.nbv.scenes.recordings.layouts import INTRINSICS, Frames, find_reader, meshes_in, scene_folders
from lightning_coral.nbv.scenes.recordings.other_layouts import refuse_depth_frames
from lightning_coral.nbv.scenes.rig import MAX_VIEWS, Rig
from lightning_coral.nbv.scenes.scans import Scan, set_stage

_MAX_PIXELS = 160 * 120  # of a frame: larger ones are thinned
_PREFERRED_MESHES = ("mesh.*", "*_vh_clean_2.ply", "*_vh_clean.ply", "*")  # ScanNet ships several


def read_recording(
    folder: StrPath,
    intrinsics: Any = None,
    *,
    scale: float | None = None,
    start: int = 0,
    step: int = 1,
    max_depth: float | None = None,
) -> Iterator[Capture]:
    """Read the frames of a folder in the layout of 7-Scenes, 3DMatch, ScanNet's exports or TUM RGB-D. It needs no mesh.

    Args:
        folder: A scene, or one of its sequences.
        intrinsics: The depth camera's matrix, as for `Capture`. By default it is the folder's own, but 7-Scenes and TUM
            RGB-D ship none.
        scale: The length of one step of a pixel's value, if it is not the layout's own.
        start: The first frame to read, counted from 0.
        step: Read only every n-th frame.
        max_depth: The sensor's range, as for `Capture`.

    Returns:
        The captures in the order of recording, each read when it is needed. Frames without a pose are left out.
    """
    if start < 0 or step < 1:
        raise ValueError(f"`start` must be at least 0 and `step` at least 1, got {start} and {step}.")
    frames = _read_frames(folder := Path(folder).expanduser())
    if (intrinsics := frames.intrinsics if intrinsics is None else intrinsics) is None:
        raise _lacks_intrinsics(folder, "give `intrinsics`")
    scale = frames.scale if scale is None else scale

    def read(view: int) -> Capture:
        return Capture.from_image(frames.images[view], intrinsics, frames.poses[view], scale=scale, max_depth=max_depth)

    views = [view for view in range(start, len(frames.images), step) if np.isfinite(frames.poses[view]).all()]
    _report_lost(str(folder), frames.poses[start::step])
    _check_cameras(read, views)
    return map(read, views)


@dataclass
class Recording:
    """A folder of frames that has not been read yet, as a scene whose views are those frames."""

    name: str
    path: Path

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the mesh, the intrinsics and the frames."""
        files = self._frames.files
        digest = hashlib.sha256(self._mesh.digest.encode())
        for file in files:
            digest.update(file.read_bytes())
        return digest.hexdigest()

    def load(self) -> Mesh:
        """The reference mesh's vertices and faces."""
        return self._mesh.load()

    def complete(self, rig: Rig) -> Rig:
        """The rig with the layout's own depth scale, unless it has one."""
        return replace(rig, depth_scale=rig.depth_scale or self._frames.scale)

    def scan(self, mesh: Mesh, rig: Rig, rng: np.random.Generator) -> Scan:
        """The frames. One whose pose is zero or not finite, as trackers write when they are lost, is invalid."""
        frames = self._frames
        images = frames.images[:: rig.frame_step]
        poses = frames.poses[:: rig.frame_step]
        if len(images) > MAX_VIEWS:
            remedy = f"Keep every n-th, as with data.rig.frame_step={len(frames.images) // 1000}."
            raise ValueError(f"It has {len(images):,} frames, over the limit of {MAX_VIEWS:,}. {remedy}")
        if (intrinsics := rig.intrinsics if frames.intrinsics is None else frames.intrinsics) is None:
            raise _lacks_intrinsics(self.path, "set data.rig.intrinsics=[fx,fy,cx,cy]")
        _report_lost(self.name, poses)
        valid = np.isfinite(poses).all((1, 2))
        poses = np.where(valid[:, None, None], poses, np.eye(4))
        scale = rig.depth_scale or frames.scale

        def read(view: int) -> Capture:
            return Capture.from_image(images[view], intrinsics, poses[view], scale=scale)

        _check_cameras(read, np.flatnonzero(valid).tolist())
        captures = thread_map(lambda view: read(view).thinned(_MAX_PIXELS), range(len(poses)))
        if len({(capture.depth.shape, capture.intrinsics.tobytes()) for capture in captures}) > 1:
            raise ValueError("Its depth images differ in size. Give each camera's frames a folder of their own.")
        depths = np.array([capture.depth for capture in captures], np.float32)
        depths[~valid] = 0
        rig.limit(depths)
        stage = set_stage(mesh, rig.layout, rng)
        depths /= stage.scale
        scan = Scan(stage, captures[0].intrinsics, stage.place(poses), valid, depths, has_background=True)
        scan.max_depth = rig.max_depth and rig.max_depth / stage.scale
        self._check_fit(scan, rig.layout)
        if rig.layout == "object" and len(inside(stage.volume, scan.poses[valid, :3, 3])) > 0.8 * valid.sum():
            advice = "If it shows a room, set data.rig.layout=room."
            warnings.warn(f"The cameras of {self.name} stand inside its working volume. {advice}", stacklevel=1)
        return scan

    @cached_property
    def _frames(self) -> Frames:
        return _read_frames(self.path)

    @cached_property
    def _mesh(self) -> MeshFile:
        meshes = next(filter(None, map(meshes_in, scene_folders(self.path))), [])
        if not meshes:
            needs = " --intrinsics FX FY CX CY" * (self._frames.intrinsics is None)
            raise ValueError(
                "A recording needs one reference mesh, and it has none. Add it as mesh.ply, or fuse one: "
                f"python scripts/fuse_mesh.py {self.path}{needs}"
            )
        best = next(filter(None, ([file for file in meshes if file.match(name)] for name in _PREFERRED_MESHES)))
        if len(best) > 1:
            found = [file.name for file in best]
            raise ValueError(f"A recording needs one reference mesh, and it has {found}. Name that one mesh.ply.")
        return MeshFile(self.name, best[0])

    def _check_fit(self, scan: Scan, layout: str) -> None:
        """Raise if the frames miss the mesh, since labels would then measure a mistake."""
        views = np.flatnonzero(scan.valid)[:: len(scan.valid) // 20 + 1]
        clouds = [Capture(scan.depths[view], scan.intrinsics, scan.poses[view]).points()[::10] for view in views]
        points = inside(scan.stage.volume, np.concatenate([np.empty((0, 3)), *clouds]))
        least_share = 0.25 if layout == "room" else 0.1  # a fused mesh has holes, and an object's lacks its table
        if len(points) and (scan.stage.surface.point_distances(points) < 0.03**2).mean() < least_share:
            raise ValueError(
                f"The frames of {self.name} do not lie on its mesh. Check data.rig.depth_scale and the intrinsics, "
                "and that the poses go from camera to world, with z forward and y down."
            )


def _read_frames(folder: Path) -> Frames:
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    if reader := find_reader(folder, names):
        frames = reader(folder)
        if missing := next((image for image in frames.images if not image.exists()), None):
            raise FileNotFoundError(f"The recording lacks {missing}. Add it, or remove its line from the list.")
        if not np.isfinite(frames.poses).any():
            raise ValueError(f"No frame of {folder} has a finite pose. Track the camera again, or leave it out.")
        return frames
    for inner in (folder, *filter(Path.is_dir, map(folder.joinpath, names))):
        if find_reader(inner, inner_names := [path.name for path in inner.glob("[!.]*")]):
            raise ValueError(f"{folder} is no recording itself, but holds some. Give one of them, such as {inner}.")
        refuse_depth_frames(inner, inner_names)
    raise ValueError(
        f"{folder} is no recording of 7-Scenes, 3DMatch, ScanNet or TUM RGB-D: it holds {names[:10]}. Give one scene's "
        "folder, unpacked. docs/recordings.md lists the files."
    )


def _lacks_intrinsics(folder: Path, remedy: str) -> ValueError:
    return ValueError(
        f"{folder} lacks the depth camera's intrinsics. Save them there as {INTRINSICS}, or {remedy}. As fx, fy, cx "
        "and cy, 7-Scenes publishes [585, 585, 320, 240], and TUM RGB-D recommends [525, 525, 319.5, 239.5]."
    )


def _report_lost(name: str, poses: np.ndarray) -> None:
    if lost := np.count_nonzero(~np.isfinite(poses).all((1, 2))):
        tqdm.write(f"Left out {lost:,} of the {len(poses):,} frames of {name}, which have no pose.", file=sys.stderr)


def _check_cameras(read: Callable[[int], Capture], views: list[int]) -> None:
    """Raise if a few of the frames show that the intrinsics or the depth scale are wrong."""
    if captures := [read(views[index]) for index in spread_evenly(len(views))]:
        first = captures[0]
        if message := image_size_mistake(first.intrinsics, *first.depth.shape) or depth_scale_mistake(captures):
            raise ValueError(message)
