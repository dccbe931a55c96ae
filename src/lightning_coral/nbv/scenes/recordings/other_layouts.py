"""Depth frames in a layout that we do not read. A mesh beside them must not pass for a scan with those frames."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from PIL import Image

from lightning_coral.geometry import MESH_SUFFIXES

_IMAGES = (".png", ".pgm", ".tif", ".tiff", ".jp2")
_ARRAYS = (".npy", ".npz", ".exr", ".pfm", ".dpt", ".depth", ".bin", ".raw", ".h5")
_MANY_FRAMES = 10  # fewer 16-bit images may be a mesh's height maps
_SIGNS = {
    "Replica": "traj*.txt",
    "ICL-NUIM": "*.gt.freiburg",
    "BOP": "scene_camera.json",
    "Nerfstudio": "transforms.json",
    "ARKitScenes": "*.traj",
    "SUN3D": "extrinsics",
}


def refuse_depth_frames(folder: Path, names: Collection[str]) -> None:
    """Raise if these files of a folder, which is no recording that we read, hold a series of depth images."""
    folder = folder.absolute()
    # A folder of meshes may be called anything, and the numbered arrays in it may be their glTF buffers or poses.
    is_for_depth = "depth" in folder.name.lower() and not any(Path(x).suffix.lower() in MESH_SUFFIXES for x in names)
    for files in _series(folder, names):
        is_called_depth = is_for_depth or "depth" in files[0].lower()
        if not _may_hold_depth(folder / files[0], is_called_depth):
            continue
        known = [name for name, sign in _SIGNS.items() if any(folder.glob(sign)) or any(folder.parent.glob(sign))]
        if is_called_depth or known or len(files) >= _MANY_FRAMES:
            raise ValueError(
                f"{folder} holds {len(files):,} depth frames, such as {files[0]}, in "
                f"{f'what looks like the layout of {known[0]}' if known else 'an unknown layout'}. Only those of "
                "7-Scenes, 3DMatch, ScanNet and TUM RGB-D are read, so convert them: docs/recordings.md lists the "
                "files. To scan a mesh with simulated views instead, give its file, or a folder without these frames."
            )


def _series(folder: Path, names: Collection[str]) -> list[list[str]]:
    """The images and arrays whose names differ only in numbers. In a folder `depth`, their suffix is enough."""
    series = defaultdict(list)
    for name in sorted(names):
        if name.lower().endswith(_IMAGES + _ARRAYS):
            series[re.sub(r"\d+", "0", name)].append(name)
            if folder.name.lower() in ("depth", "depths"):
                series[Path(name).suffix].append(name)
    return [files for files in series.values() if len(files) > 1]


def _may_hold_depth(file: Path, is_called_depth: bool) -> bool:
    with suppress(OSError, Image.DecompressionBombError), Image.open(file) as image:
        return image.mode.startswith(("I", "F"))  # the others are previews or textures
    return is_called_depth
