"""Time and peak memory of the whole RRI oracle, beside Open3D computing only the point-to-mesh half.

Both use all cores and build their index inside the timed call. Memory is measured on Linux with glibc.
"""

import ctypes
import math
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import open3d
import torch
from oracle_views import SURFACE_SAMPLES, WORKLOADS, Workload, data_folder, print_header, print_row

from lightning_coral.geometry import RriOracle
from lightning_coral.geometry.surface import Surface

LARGE_MESH_FACES = 1_500_000
TENFOLD_PIXELS = (405, 304)

Call = Callable[[], object]


def open3d_half(work: Workload) -> Callable[[], np.ndarray]:
    arrays = work.vertices.float().numpy(), work.faces.numpy().astype(np.uint32), work.all_points().numpy()
    vertices, faces, points = map(open3d.core.Tensor, arrays)

    def run() -> np.ndarray:
        scene = open3d.t.geometry.RaycastingScene()
        scene.add_triangles(vertices, faces)
        return scene.compute_distance(points).numpy()

    return run


def our_half(work: Workload) -> Callable[[], np.ndarray]:
    points = work.all_points().numpy()
    return lambda: Surface(work.vertices.numpy(), work.faces.numpy()).point_distances(points)


def best_times(calls: list[Call], repeats: int, clock: Callable[[], float] = time.perf_counter) -> np.ndarray:
    """The calls take turns, so that a busy spell hits all of them. Taking the best leaves compilation out."""
    times = np.empty((repeats, len(calls)))
    for repeat, index in np.ndindex(times.shape):
        start = clock()
        calls[index]()
        times[repeat, index] = clock() - start
    return times.min(0)


def peak_megabytes(call: Call) -> float:
    """How far the call raises resident memory above what the process holds already, its inputs included."""

    def high_water_mark() -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6

    ctypes.CDLL(None).malloc_trim(0)  # Or the call would reuse freed pages unseen.
    Path("/proc/self/clear_refs").write_text("5")
    before = high_water_mark()
    call()
    return high_water_mark() - before


def speed_table(data: Path) -> None:
    print_header(
        "workload", "faces", "points", "Open3D's half", "our oracle", "ratio", "our half", "speed-up", "fused oracle"
    )
    for name in WORKLOADS:
        work = Workload.render(data, name)
        theirs, ours, voxel_size = open3d_half(work), our_half(work), work.share_of_diagonal(0.005)
        np.testing.assert_allclose(ours().mean(), np.square(theirs(), dtype=np.float64).mean(), rtol=1e-3)
        calls = [theirs, work.score, ours, lambda work=work, size=voxel_size: work.score(voxel_size=size)]
        peer, oracle, half, fused = best_times(calls, repeats=5)
        sizes = f"{len(work.faces):,}", f"{len(work.all_points()):,}"
        times = f"{peer:.3f} s", f"{oracle:.3f} s", f"{oracle / peer:.2f}", f"{half:.3f} s", f"{peer / half:.1f}x"
        print_row([name, *sizes, *times, f"{fused:.3f} s"])


def cut_finer(work: Workload) -> Workload:
    fine = work.subdivided()
    areas = Surface(fine.vertices.numpy(), fine.faces.numpy()).areas
    return fine.subdivided(np.argsort(-areas)[: (LARGE_MESH_FACES - len(areas)) // 3])


def scaling_table(data: Path) -> None:
    plain, dense = (Workload.render(data, "staircase", size) for size in ((128, 96), TENFOLD_PIXELS))
    fine = cut_finer(plain)
    print_header(
        "staircase", "faces", "points", "Open3D's half", "our oracle", "ratio", "Open3D's memory", "our memory"
    )
    costs = []
    for name, work in (("as it is", plain), ("ten times the points", dense), ("cut finer", fine)):
        calls = [open3d_half(work), work.score]
        memory = [peak_megabytes(call) for call in calls]
        peer, oracle = best_times(calls, repeats=2 if work is dense else 3)
        costs.append((len(work.all_points()), len(work.faces), oracle, memory[1]))
        times = f"{peer:.2f} s", f"{oracle:.2f} s", f"{oracle / peer:.2f}"
        print_row([name, f"{costs[-1][1]:,}", f"{costs[-1][0]:,}", *times, *(f"{size:.0f} MB" for size in memory)])

    print_header("growth with", "n", "n log n", "our time", "our memory")
    for column, (name, grown) in enumerate(zip(("points", "faces"), costs[1:], strict=True)):
        growth = np.divide(grown, costs[0])
        allowed = growth[column] * math.log(grown[column], costs[0][column])
        print_row([name, *(f"{factor:.1f}x" for factor in (growth[column], allowed, *growth[2:]))])


def sampling_table(data: Path) -> None:
    """In CPU time, which other work on the machine disturbs less."""
    plain = Workload.render(data, "staircase")
    print_header("faces", "Open3D's half", "by faces", "ratio", "by samples", "ratio", "of which scoring")
    for work in (plain, cut_finer(plain)):
        oracle = RriOracle(work.vertices, work.faces, surface_samples=SURFACE_SAMPLES)
        calls = [open3d_half(work), work.score, partial(work.score, surface_samples=SURFACE_SAMPLES)]
        calls.append(partial(oracle.score, work.base, work.candidates))
        peer, *ours, scoring = best_times(calls, repeats=5, clock=time.process_time)
        cells = [cell for seconds in ours for cell in (f"{seconds:.2f} s", f"{seconds / peer:.2f}")]
        print_row([f"{len(work.faces):,}", f"{peer:.2f} s", *cells, f"{scoring:.2f} s"])


if __name__ == "__main__":
    folder = data_folder(__doc__)
    print(f"{torch.get_num_threads()} threads, Open3D {open3d.__version__}")
    speed_table(folder)
    scaling_table(folder)
    sampling_table(folder)
