"""Depth frames in a layout that we do not read. A mesh beside them must not pass for a scan with those frames."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from PIL import Image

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


def refuse_depth_frames(folder: Path, names: Iterable[str]) -> None:
    """Raise if these files of a folder, which is no recording that we read, hold a numbered series of depth images."""
    series = defaultdict(list)
    for name in names:
        if name.lower().endswith(_IMAGES + _ARRAYS):
            series[re.sub(r"\d+", "0", name)].append(name)
    folder = folder.absolute()
    for files in series.values():
        if _are_depth_frames(folder / min(files), len(files)):
            known = [name for name, sign in _SIGNS.items() if any(folder.glob(sign)) or any(folder.parent.glob(sign))]
            raise ValueError(
                f"{folder} holds {len(files):,} depth frames, such as {min(files)}, in "
                f"{f'what looks like the layout of {known[0]}' if known else 'an unknown layout'}. Only those of "
                "7-Scenes, 3DMatch, ScanNet and TUM RGB-D are read, so convert them: docs/recordings.md lists the "
                "files. To scan a mesh with simulated views instead, give its file, or a folder without these frames."
            )


def _are_depth_frames(first: Path, count: int) -> bool:
    is_called_depth = "depth" in f"{first.parent.name}/{first.name}".lower()
    if count < (2 if is_called_depth else _MANY_FRAMES):
        return False
    with suppress(OSError, Image.DecompressionBombError), Image.open(first) as image:
        return image.mode.startswith(("I", "F"))  # the others are previews or textures
    return is_called_depth
