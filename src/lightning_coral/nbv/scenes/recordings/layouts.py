"""Where 7-Scenes, 3DMatch, ScanNet and TUM RGB-D keep a recording's depth images, poses and intrinsics.

All of them follow OpenCV's convention, with poses from camera to world in metres.
"""

import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from lightning_coral.geometry import MESH_SUFFIXES
from lightning_coral.nbv.scenes.cameras.intrinsics import as_intrinsics
from lightning_coral.nbv.scenes.cameras.pinhole import as_poses
from lightning_coral.nbv.scenes.text_files import parse_numbers, read_lines, read_numbers

INTRINSICS = "camera-intrinsics.txt"  # 3DMatch's file, which may be added to a folder of any layout
_SEQUENCE = re.compile(r"seq-\d+")
_TUM_MAX_DELAY = 0.02  # seconds between an image and its pose, as in TUM's own tools


class Frames(NamedTuple):
    """What a folder says about its V frames."""

    images: list[Path]
    poses: np.ndarray  # [V, 4, 4], and NaN where the tracker was lost
    intrinsics: np.ndarray | None
    scale: float  # the length of one step in the images
    files: list[Path]  # all that these come from


def find_reader(folder: Path, names: Collection[str]) -> Callable[[Path], Frames] | None:
    """The function that reads a folder with entries of these names, if it is a recording in a layout that we know."""
    if all(any(name.endswith(end) for name in names) for end in (".depth.png", ".pose.txt")):
        return _read_7_scenes
    sequences = [folder / name for name in names if _SEQUENCE.fullmatch(name)]
    has_frames = any(any(sequence.rglob("[!.]*.depth.png")) for sequence in sequences)
    if has_frames and not any(map(meshes_in, sequences)):  # one with a mesh of its own is a scene of its own
        return _read_7_scenes
    if "depth.txt" in names and ("groundtruth.txt" in names or "depth" in names):
        return _read_tum
    if "depth" in names and ("pose" in names or "intrinsic" in names) and _scannet_images(folder):
        return _read_scannet_python_export
    if "_info.txt" in names and any(name.endswith(".depth.pgm") for name in names):
        return _read_scannet_cpp_export
    return None


def scene_folders(folder: Path) -> list[Path]:
    """Where a recording's intrinsics and mesh may lie. A sequence shares those of its scene."""
    return [folder, folder.absolute().parent] if _SEQUENCE.fullmatch(folder.absolute().name) else [folder]


def meshes_in(folder: Path) -> list[Path]:
    """The mesh files directly in a folder."""
    return sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in MESH_SUFFIXES)


def _read_7_scenes(folder: Path) -> Frames:
    """One sequence, or a scene's `seq-XX` folders, which share their world. 3DMatch added the file of intrinsics."""
    sequences = _numbered(path for path in folder.iterdir() if _SEQUENCE.fullmatch(path.name))
    images = _numbered(folder.glob("[!.]*.depth.png")) or [
        image for sequence in sequences for image in _numbered(sequence.rglob("[!.]*.depth.png"))
    ]
    poses = [image.with_name(image.name.removesuffix(".depth.png") + ".pose.txt") for image in images]
    return _with_pose_files(folder, images, poses, f"../{INTRINSICS}")  # where 3DMatch's demo keeps them


def _read_scannet_python_export(folder: Path) -> Frames:
    """What `SensReader/python/reader.py` writes. The subset `scannet_frames_25k` keeps its intrinsics elsewhere."""
    images = _scannet_images(folder)
    poses = [folder / "pose" / f"{image.stem}.txt" for image in images]
    return _with_pose_files(folder, images, poses, "intrinsic/intrinsic_depth.txt", "intrinsics_depth.txt")


def _read_scannet_cpp_export(folder: Path) -> Frames:
    """What `SensReader/c++` writes, with the intrinsics and the depth scale in `_info.txt`."""
    images = _numbered(folder.glob("[!.]*.depth.pgm"))
    path = folder / "_info.txt"
    poses = [image.with_name(image.name.removesuffix(".depth.pgm") + ".pose.txt") for image in images]
    frames = _with_pose_files(folder, images, poses)
    info = {key.strip(): value for key, _, value in (line.partition("=") for line in read_lines(path))}
    shift, matrix = (
        parse_numbers([info.get(key, "")], path) for key in ("m_depthShift", "m_calibrationDepthIntrinsic")
    )
    if shift.size != 1 or not 0 < shift.item() < np.inf or not matrix.size:
        raise ValueError(f"{path} needs an m_calibrationDepthIntrinsic, and an m_depthShift above 0. Export it again.")
    intrinsics = _checked_intrinsics(matrix, path) if frames.intrinsics is None else frames.intrinsics
    return Frames(images, frames.poses, intrinsics, 1 / shift.item(), [path, *frames.files])


def _read_tum(folder: Path) -> Frames:
    """Images and poses have their own clocks, so each image takes the pose that is nearest in time."""
    index = folder / "depth.txt"
    truth = folder / "groundtruth.txt"
    rows = [re.split(r"[\s,;]+", line, maxsplit=1) for line in read_lines(index)]
    if not rows or any(len(row) != 2 for row in rows):
        raise ValueError(f"{index} must list the depth images as `timestamp filename`, one a line.")
    times = parse_numbers([time for time, _ in rows], index)
    images = [folder / name.replace("\\", "/") for _, name in rows]
    track = read_numbers(truth)
    if track.shape[1] != 8:
        raise ValueError(f"{truth} must have lines of `timestamp tx ty tz qx qy qz qw`, with decimal points.")
    track = track[np.isfinite(track).all(1) & track[:, 4:].any(1)]
    if not np.allclose(np.linalg.norm(track[:, 4:], axis=1), 1, atol=0.02):
        raise ValueError(f"{truth} must end its lines with unit quaternions: `timestamp tx ty tz qx qy qz qw`.")
    delays, nearest = KDTree(track[:, :1]).query(times)
    if not (is_tracked := delays <= _TUM_MAX_DELAY).any():
        raise ValueError(f"{truth} has no pose within {_TUM_MAX_DELAY} s of an image. Both need one clock, in seconds.")
    poses = np.tile(np.eye(4), (len(times), 1, 1))
    matched = track[nearest[is_tracked]]
    poses[is_tracked, :3] = np.dstack([Rotation.from_quat(matched[:, 4:]).as_matrix(), matched[:, 1:4]])
    poses[~is_tracked] = np.nan
    intrinsics, files = _find_intrinsics(folder)
    return Frames(images, poses, intrinsics, 1 / 5000, [*files, index, truth, *images])


def _with_pose_files(folder: Path, images: list[Path], poses: list[Path], *intrinsics_files: str) -> Frames:
    intrinsics, files = _find_intrinsics(folder, *intrinsics_files)
    files += [file for pair in zip(images, poses, strict=True) for file in pair]
    return Frames(images, np.array([_read_pose(file) for file in poses]), intrinsics, 1 / 1000, files)


def _read_pose(path: Path) -> np.ndarray:
    numbers = read_numbers(path)
    is_zero = numbers.size >= 12 and not numbers.ravel()[:12].any()
    if is_zero or not np.isfinite(numbers).all():  # the tracker was lost
        return np.full((4, 4), np.nan)
    return as_poses(numbers.reshape(4, 4) if numbers.size == 16 else numbers, str(path))


def _find_intrinsics(folder: Path, *names: str) -> tuple[np.ndarray | None, list[Path]]:
    """The first intrinsics that there are, and their file in a list."""
    for path in (parent / name for name in (INTRINSICS, *names) for parent in scene_folders(folder)):
        if path.exists():
            return _checked_intrinsics(read_numbers(path), path), [path]
    return None, []


def _checked_intrinsics(numbers: np.ndarray, path: Path) -> np.ndarray:
    try:
        return as_intrinsics(numbers)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _scannet_images(folder: Path) -> list[Path]:
    return _numbered(image for image in folder.glob("depth/*.png") if image.stem.isdecimal())


def _numbered(paths: Iterable[Path]) -> list[Path]:
    """Sorting by length first puts frame 9 before frame 10."""
    return sorted(paths, key=lambda path: (len(path.name), path.name))
