"""The oracle's largest errors on real meshes, against libigl measuring every point against every face in float64."""

from dataclasses import replace

import igl
import numpy as np
from oracle_views import WORKLOADS, Workload, data_folder, print_header, print_row

ONE_FACE = np.array([[0, 1, 2]])


def brute_force(work: Workload) -> tuple[np.ndarray, np.ndarray]:
    """Accuracy and completeness: of the base cloud, then after each candidate."""
    points = work.all_points().numpy()
    counts = np.array([len(cloud) for cloud in (work.base, *work.candidates)])
    starts = counts.cumsum() - counts
    to_mesh, completeness = np.full(len(points), np.inf), np.zeros(len(counts))
    for corners in work.vertices[work.faces].numpy():
        distances = igl.point_mesh_squared_distance(points, corners, ONE_FACE)[0]
        np.minimum(to_mesh, distances, out=to_mesh)
        to_clouds = np.minimum.reduceat(distances, starts)
        completeness += np.minimum(to_clouds, to_clouds[0])
    sums = np.add.reduceat(to_mesh, starts)
    accuracy = np.r_[sums[0] / counts[0], (sums[0] + sums[1:]) / (counts[0] + counts[1:])]
    return accuracy, completeness / len(work.faces)


if __name__ == "__main__":
    folder = data_folder(__doc__)
    print_header("mesh", "points", "accuracy, relative", "completeness, relative", "RRI, absolute")
    for name, size in zip(WORKLOADS, ((32, 24), (16, 12), (64, 48)), strict=True):
        work = Workload.render(folder, name, size, views=(1, 4))
        work = replace(work, base=work.base.double())
        result, (accuracy, completeness) = work.score(), brute_force(work)
        total = accuracy + completeness
        errors = (
            np.r_[result.pm_acc_before[0].item(), result.pm_acc_after.numpy()] / accuracy - 1,
            np.r_[result.pm_comp_before[0].item(), result.pm_comp_after.numpy()] / completeness - 1,
            result.rri.numpy() - (total[0] - total[1:]) / (total[0] + 1e-12),
        )
        print_row([name, f"{len(work.all_points()):,}", *(f"{np.abs(error).max():.0e}" for error in errors)])
