"""How far RRI moves when the same surface is cut differently, or the same views are sampled differently.

Each figure is the mean absolute change of the candidates' RRI and, in brackets, its share of their mean absolute RRI.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from oracle_views import DEPTH_NOISE, Workload, data_folder, print_header, print_row

CANDIDATES = 24
# Early in a capture the error is mostly missing surface. Late, it is as much the sensor's noise.
STATES = (("power drill", 2), ("power drill", 12), ("living room", 4))
VOXEL_SHARES = (0.005, 0.02)
CROPS = {"one half": ((-4, -4, -1), (4, 0, 4)), "the sofa": ((-1.5, -2.9, 0.02), (1.5, -1.8, 1.3))}


def change(before: torch.Tensor, after: torch.Tensor) -> str:
    moved = (after - before).abs().mean()
    return f"{moved:.3f} ({moved / before.abs().mean():.0%})"


def cut_one_half(work: Workload) -> Workload:
    middle = (work.vertices[:, 0].min() + work.vertices[:, 0].max()) / 2
    return work.subdivided(np.flatnonzero(work.vertices[work.faces, 0].mean(1) < middle))


def tessellation_table(data: Path) -> None:
    print_header("mesh, base views", "change of the mesh", "by face", "by area")
    for name, base_views in STATES:
        work = Workload.render(data, name, views=(base_views, CANDIDATES))
        cases = {
            "every face cut in 4": work.subdivided(),
            "one half's faces cut in 16": cut_one_half(cut_one_half(work)),
        }
        for case, changed in cases.items():
            cells = [
                change(*(x.score(weighting=weighting).rri for x in (work, changed))) for weighting in ("face", "area")
            ]
            print_row([f"{name}, {base_views}", case, *cells])


def density_table(data: Path) -> None:
    print_header(
        "mesh, base views", "change of the clouds", "not fused", *(f"voxels of {share:.1%}" for share in VOXEL_SHARES)
    )
    for name, base_views, noise in [*((*state, DEPTH_NOISE) for state in STATES), (*STATES[1], 0.0)]:
        views = base_views, CANDIDATES
        work, dense = (Workload.render(data, name, size, views, noise) for size in ((128, 96), (256, 192)))
        cases = {
            "all views at 4 times the pixels": dense,
            "candidates at 4 times the pixels": replace(work, candidates=dense.candidates),
            "base points listed 4 times": replace(work, base=work.base.repeat(4, 1)),
        }
        sizes = [None, *map(work.share_of_diagonal, VOXEL_SHARES)]
        before = [work.score(voxel_size=size).rri for size in sizes]
        for case, changed in cases.items():
            cells = [change(rri, changed.score(voxel_size=size).rri) for rri, size in zip(before, sizes, strict=True)]
            print_row([f"{name}, {base_views}{'' if noise else ', no noise'}", case, *cells])


def crop_table(data: Path) -> None:
    """Our crop, beside one that keeps every point and the faces with a vertex in the box, as ARIA-NBV's does."""
    work = Workload.render(data, "living room", views=(4, CANDIDATES))
    print_header("the living room, cropped to", "largest RRI", "with the mesh alone cropped", "change")
    for name, corners in CROPS.items():
        lower, upper = torch.tensor(corners)
        is_inside = ((lower <= work.vertices) & (work.vertices <= upper)).all(1)
        ours = work.score(crop=(lower, upper)).rri
        theirs = replace(work, faces=work.faces[is_inside[work.faces].any(1)]).score().rri
        print_row([name, f"{ours.max():.2f}", f"{theirs.max():.2f}", change(ours, theirs)])


if __name__ == "__main__":
    folder = data_folder(__doc__)
    tessellation_table(folder)
    density_table(folder)
    crop_table(folder)
