"""The oracle with surface samples: its F-score beside the usual sampled one, and its dependence on the mesh's faces.

The usual F-score draws independent samples with trimesh, and searches them and the cloud with SciPy's k-d tree.
"""

from pathlib import Path

import numpy as np
import torch
import trimesh
from oracle_dependence import CANDIDATES, STATES, cut_one_half
from oracle_views import SURFACE_SAMPLES, Workload, data_folder, print_header, print_row
from scipy.spatial import KDTree

THRESHOLD = 0.05
REFERENCE_SAMPLES = 2_000_000  # Precision is measured to these too, so their gaps must be far below the threshold.


def reference_fscores(work: Workload) -> np.ndarray:
    mesh = trimesh.Trimesh(work.vertices.numpy(), work.faces.numpy(), process=False)
    samples = trimesh.sample.sample_surface(mesh, REFERENCE_SAMPLES, seed=0)[0]
    tree = KDTree(samples)

    def measure(cloud: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        to_mesh = tree.query(cloud, distance_upper_bound=THRESHOLD)[0]
        return to_mesh < THRESHOLD, KDTree(cloud).query(samples, distance_upper_bound=THRESHOLD)[0] < THRESHOLD

    base_is_near, base_covers = measure(work.base)
    fscores = []
    for is_near, covers in map(measure, work.candidates):
        precision, recall = np.concatenate([base_is_near, is_near]).mean(), (base_covers | covers).mean()
        fscores.append(2 * precision * recall / (precision + recall))
    return np.array(fscores)


def fscore_table(data: Path) -> None:
    work = Workload.render(data, "living room", views=(4, CANDIDATES))
    reference = reference_fscores(work)
    print_header("measured from", "mean F-score", "largest difference from the reference")
    print_row([f"the reference's {REFERENCE_SAMPLES:,} independent samples", f"{reference.mean():.4f}", "-"])
    cases = {f'faces, `weighting="{weighting}"`': {"weighting": weighting} for weighting in ("face", "area")}
    cases |= {f"`surface_samples={count:_}`": {"surface_samples": count} for count in (20_000, SURFACE_SAMPLES)}
    for case, options in cases.items():
        fscores = work.score(fscore_thresholds=[THRESHOLD], **options).fscore_tau[:, 0].numpy()
        print_row([case, f"{fscores.mean():.4f}", f"{np.abs(fscores - reference).max():.4f}"])


def tessellation_table(data: Path) -> None:
    cases = [{"weighting": "face"}, {"weighting": "area"}, *({"surface_samples": n} for n in (20_000, SURFACE_SAMPLES))]
    print_header("mesh, base views", "by face", "by area", "20,000 samples", f"{SURFACE_SAMPLES:,} samples")
    for name, base_views in STATES:
        work = Workload.render(data, name, views=(base_views, CANDIDATES))
        cut = cut_one_half(cut_one_half(work))
        moves = [(cut.score(**options).rri - work.score(**options).rri).abs().max() for options in cases]
        print_row([f"{name}, {base_views}", *(f"{move:.4f}" for move in moves)])


if __name__ == "__main__":
    folder = data_folder(__doc__)
    fscore_table(folder)
    tessellation_table(folder)
