"""Fuse a recording's depth frames into a reference mesh, with Open3D's grid of truncated signed distances.

pip install open3d
python scripts/fuse_mesh.py chess --intrinsics 585 585 320 240 --step 10
"""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import open3d
from tqdm import tqdm

from lightning_coral.nbv import Capture, read_recording

CORNER_ORIGIN = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])  # Open3D's grid counts from a pixel's corner


def fuse(captures: Iterable[Capture], voxel: float, max_depth: float) -> open3d.geometry.TriangleMesh:
    """The surface of all that at least one capture measured."""
    grid = open3d.t.geometry.VoxelBlockGrid(["tsdf", "weight"], [open3d.core.float32] * 2, [1, 1], voxel, 16, 1000)
    settings = {"depth_scale": 1.0, "depth_max": max_depth, "trunc_voxel_multiplier": 4.0}
    for capture in tqdm(captures, desc="Fusing", unit=" frames"):
        depth = np.where(capture.depth < max_depth, capture.depth, 0).astype(np.float32)
        if depth[:-3:4, :-3:4].any():  # Open3D looks at every fourth pixel first, and fails if it finds nothing
            camera = map(open3d.core.Tensor, (CORNER_ORIGIN @ capture.intrinsics, np.linalg.inv(capture.pose)))
            frame = open3d.t.geometry.Image(depth), *camera
            grid.integrate(grid.compute_unique_block_coordinates(*frame, **settings), *frame, **settings)
    if not grid.hashmap().size() or not (mesh := grid.extract_triangle_mesh(0.5).to_legacy()).has_triangles():
        raise ValueError("The frames show no surface. Check --start, --depth-scale, --max-depth and --voxel.")
    return mesh


def save(mesh: open3d.geometry.TriangleMesh, path: Path) -> None:
    """The file appears only once it is whole."""
    with TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        if not open3d.io.write_triangle_mesh(str(draft := Path(folder) / path.name), mesh):
            raise OSError(f"Open3D could not write {path}. Give a .ply file on a disk with room for it.")
        draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a recording in one of the layouts of docs/recordings.md")
    parser.add_argument("--output", type=Path, help="the new file (default: mesh.ply in the folder)")
    parser.add_argument("--intrinsics", type=float, nargs=4, metavar=("FX", "FY", "CX", "CY"), help="in pixels")
    parser.add_argument("--depth-scale", type=float, help="the length of one step, if it is not the layout's own")
    parser.add_argument("--start", type=int, default=0, help="the first frame (default: 0)")
    parser.add_argument("--step", type=int, default=1, help="use every n-th frame (default: 1)")
    parser.add_argument("--voxel", type=float, default=0.02, help="the mesh's resolution (default: 0.02 m)")
    parser.add_argument("--max-depth", type=float, default=4.0, help="leave out what is farther (default: 4 m)")
    args = parser.parse_args()
    output = args.output or args.folder / "mesh.ply"
    if not (args.voxel > 0 and args.max_depth > 0):
        parser.error("--voxel and --max-depth must be lengths above 0.")
    if output.exists():
        parser.error(f"{output} exists. Remove it, or give another --output.")
    try:
        captures = read_recording(
            args.folder, args.intrinsics, scale=args.depth_scale, start=args.start, step=args.step
        )
        output.parent.mkdir(parents=True, exist_ok=True)
        mesh = fuse(captures, args.voxel, args.max_depth)
        save(mesh, output)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    print(f"Wrote {len(mesh.triangles):,} faces to {output}.")


if __name__ == "__main__":
    main()
