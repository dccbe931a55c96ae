"""A picture of a scan's path through its scene."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

_PATH_COLOUR, _SHADES = "#d55e00", LinearSegmentedColormap.from_list("depth", ["#dfe8ee", "#7fb2d3", "#0b3d62"])
_MAX_POINTS = 60_000


def plot_scan(cloud: np.ndarray, paths: Sequence[np.ndarray], poses: np.ndarray, upright: np.ndarray) -> Figure:
    """The cloud, the paths and the numbered cameras, from above and from the side. `upright` is as a rig's."""
    cloud, way = cloud[:: len(cloud) // _MAX_POINTS + 1] @ upright, np.concatenate(paths) @ upright
    eyes, aims = poses[:, :3, 3] @ upright, poses[:, :3, 2] @ upright
    size = np.ptp(np.vstack([cloud, way]), axis=0).clip(min=1e-9)
    width = int(size[1] > size[0])
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    for axes, title, shown in zip(figure.subplots(1, 2), ("from above", "from the side"), (1 - width, 2), strict=True):
        towards_us = 3 - width - shown
        # What lies nearer to us than the whole path would hide it, as a room's ceiling does.
        points = cloud[cloud[:, towards_us] <= way[:, towards_us].max()]
        points = points[np.argsort(points[:, towards_us])]
        axes.scatter(*points[:, [width, shown]].T, c=points[:, towards_us], s=2, cmap=_SHADES, linewidths=0)
        axes.plot(*way[:, [width, shown]].T, color=_PATH_COLOUR, linewidth=1.2)
        arrows = (*eyes[:, [width, shown]].T, *aims[:, [width, shown]].T)
        axes.quiver(*arrows, angles="xy", scale_units="xy", scale=12 / size.max(), width=0.004, zorder=3)
        for number, eye in enumerate(eyes[:, [width, shown]], start=1):
            dot = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": _PATH_COLOUR}
            axes.text(eye[0], eye[1], str(number), fontsize=7, ha="center", va="center", bbox=dot, zorder=4)
        axes.set(aspect="equal", title=title)
    return figure
