"""A scan as a file for a 3D viewer."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps

from lightning_coral.files import StrPath
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.pinhole import ray_directions
from lightning_coral.nbv.scenes.observation import Observation, inside


def export_scan(path: StrPath, scan: Observation) -> None:
    """Write the captured points and an outline of each camera. Outlines are points too, which every viewer shows."""
    size = 0.06 * np.ptp(scan.volume, axis=0).max()
    clouds = [np.vstack([inside(scan.volume, view.points()), _outline(view, size)]) for view in scan.captures]
    colours = colormaps["tab10"](np.arange(len(clouds)) % 10, bytes=True).repeat([*map(len, clouds)], axis=0)
    write_cloud(path, np.vstack(clouds), colours)


def write_cloud(path: StrPath, points: np.ndarray, colours: np.ndarray) -> None:
    """Write points `[N, 3]` with their RGBA bytes `[N, 4]` as a binary PLY file."""
    rows = np.empty(len(points), [("point", "<f8", 3), ("colour", "u1", 4)])
    rows["point"] = points
    rows["colour"] = colours
    fields = [*(f"double {axis}" for axis in "xyz"), *(f"uchar {part}" for part in ("red", "green", "blue", "alpha"))]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"]
    header += [*(f"property {field}" for field in fields), "end_header\n"]
    Path(path).write_bytes("\n".join(header).encode() + rows.tobytes())


def _outline(capture: Capture, size: float) -> np.ndarray:
    """Points along the edges of the pyramid that a camera sees, up to a depth of `size`."""
    height, width = capture.depth.shape
    eye = capture.pose[:3, 3]
    columns = np.array([0, width, width, 0]) - 0.5
    rows = np.array([0, 0, height, height]) - 0.5
    corners = eye + size * ray_directions(capture.intrinsics, capture.pose, columns, rows)
    ends = np.vstack([np.tile(eye, (4, 1)), np.roll(corners, 1, axis=0)])
    return np.linspace(np.tile(corners, (2, 1)), ends, 32).reshape(-1, 3)
