"""Signs that a robot's captures or poses follow another convention than ours. Any of them would spoil the ranking."""

from collections.abc import Iterator, Sequence

import numpy as np

from lightning_coral.nbv.scenes.cameras import Capture
from lightning_coral.nbv.scorer.features import Features


def convention_warnings(captures: Sequence[Capture], features: Features, layout: str) -> Iterator[str]:
    """Warnings, not errors: each of these inputs is odd but possible."""
    for capture in captures:
        size = np.array(capture.depth.shape[::-1])
        if (np.abs(capture.intrinsics[:2, 2] / size - 0.5) > 0.3).any():
            yield (
                f"The principal point {capture.intrinsics[:2, 2].tolist()} is far from the centre of the "
                f"{size[0]}x{size[1]} depth image. Give the intrinsics in that image's pixels."
            )
            break
    if layout != "object":
        return
    sees_cloud = features.patches[..., 0].amax(1) > 0
    if len(sees_cloud) >= 4 and sees_cloud.float().mean() < 0.4:
        yield (
            f"Only {int(sees_cloud.sum())} of {len(sees_cloud)} candidates look at the captured points. Check that "
            "depths and poses have the same units, and that poses go from camera to world, with z forward and y down."
        )
    if all(
        (capture.depth > 0).mean() < 0.5 and np.isfinite(capture.depth[capture.depth > 0]).all() for capture in captures
    ):
        yield "Most depths are 0 or NaN, which leaves their space unknown. Where the background is empty, write inf."
