"""Unpack the depth images, poses and intrinsics of ScanNet's .sens files, each into the folder that it lies in.

python scripts/export_scannet.py scans/*/*.sens

The format is that of ScanNet's SensReader (GitHub: ScanNet/ScanNet), and so are the names of the files written.
"""

import argparse
import os
import struct
import sys
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import numpy as np
from PIL import Image

VERSION = 4
ZLIB = 1  # the code of the depth images' compression
FOLDERS = ("intrinsic", "pose", "depth")


def export(path: Path) -> int:
    """Write the three folders beside the file once all of it has been read, and return the number of frames."""
    for name in FOLDERS:
        if (path.parent / name).exists():
            raise FileExistsError(f"{path.parent / name} exists. Remove it to export {path.name} again.")

    with path.open("rb") as file, TemporaryDirectory(prefix=".", dir=path.parent) as draft:
        for name in FOLDERS:
            Path(draft, name).mkdir()
        try:
            frames = unpack(file, Path(draft))
        except (struct.error, zlib.error):
            raise ValueError(f"{path} is cut off or damaged. Download it again.") from None
        for name in FOLDERS:
            Path(draft, name).rename(path.parent / name)
    return frames


def unpack(file: BinaryIO, folder: Path) -> int:
    version, name_length = read(file, "IQ")
    if version != VERSION:
        raise ValueError(f"{file.name} is no .sens file of version {VERSION}.")
    file.seek(name_length, os.SEEK_CUR)
    _, _, intrinsics, _ = np.reshape(read(file, "64f"), (4, 4, 4))  # each camera's intrinsics and extrinsics
    _, compression, _, _, width, height, steps_per_metre, frames = read(file, "2i4IfQ")
    if compression != ZLIB or steps_per_metre != 1000:
        raise ValueError(f"{file.name} does not hold ScanNet's compressed millimetres. Use its C++ SensReader.")
    np.savetxt(folder / "intrinsic/intrinsic_depth.txt", intrinsics)

    for frame in range(frames):
        np.savetxt(folder / f"pose/{frame}.txt", np.reshape(read(file, "16f"), (4, 4)))
        _, _, colour_bytes, depth_bytes = read(file, "4Q")  # after two time stamps
        file.seek(colour_bytes, os.SEEK_CUR)
        depth = np.frombuffer(zlib.decompress(file.read(depth_bytes)), "<u2")
        Image.fromarray(depth.reshape(height, width)).save(folder / f"depth/{frame}.png")
    return frames


def read(file: BinaryIO, fields: str) -> tuple:
    layout = struct.Struct(f"<{fields}")
    return layout.unpack(file.read(layout.size))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    for path in parser.parse_args().files:
        try:
            print(f"Wrote {export(path):,} frames to {path.parent}.")
        except (OSError, ValueError) as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
