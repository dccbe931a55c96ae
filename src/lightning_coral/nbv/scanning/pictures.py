"""A picture of a scan's path through its scene."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

_PATH_COLOUR = "#d55e00"
_SHADES = LinearSegmentedColormap.from_list("depth", ["#dfe8ee", "#7fb2d3", "#0b3d62"])
_MAX_POINTS = 60_000


def plot_scan(cloud: np.ndarray, paths: Sequence[np.ndarray], poses: np.ndarray, upright: np.ndarray) -> Figure:
    """The cloud, the paths and the cameras, from above and from the side. `upright` is as a rig's."""
    cloud = cloud[:: len(cloud) // _MAX_POINTS + 1] @ upright
    way = np.concatenate(paths) @ upright
    eyes = poses[:, :3, 3] @ upright
    aims = poses[:, :3, 2] @ upright
    size = np.ptp(np.vstack([cloud, way]), axis=0).clip(min=1e-9)
    longer = int(size[1] > size[0])
    orders = {"from above": [longer, 1 - longer, 2], "from the side": [longer, 2, 1 - longer]}

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    for axes, (title, order) in zip(figure.subplots(1, 2), orders.items(), strict=True):
        _draw_way(axes, cloud[:, order], way[:, order])
        _draw_cameras(axes, eyes[:, order], aims[:, order] * size.max() / 12)
        axes.set(aspect="equal", title=title)
    return figure


def _draw_way(axes: Axes, cloud: np.ndarray, way: np.ndarray) -> None:
    """The last coordinate points towards us. What lies nearer than the whole way would hide it, as a ceiling does."""
    cloud = cloud[cloud[:, 2] <= way[:, 2].max()]
    x, y, nearness = cloud[np.argsort(cloud[:, 2])].T
    axes.scatter(x, y, c=nearness, s=2, cmap=_SHADES, linewidths=0)
    axes.plot(way[:, 0], way[:, 1], color=_PATH_COLOUR, linewidth=1.2)


def _draw_cameras(axes: Axes, eyes: np.ndarray, aims: np.ndarray) -> None:
    """An arrow for each view, and a number for each place that the robot stopped at."""
    axes.quiver(*eyes.T[:2], *aims.T[:2], angles="xy", scale_units="xy", scale=1, width=0.003, zorder=3)
    has_moved = np.append(True, np.linalg.norm(np.diff(eyes, axis=0), axis=1) > 1e-9)
    dot = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": _PATH_COLOUR}
    for number, eye in enumerate(eyes[has_moved], start=1):
        axes.text(eye[0], eye[1], str(number), fontsize=7, ha="center", va="center", bbox=dot, zorder=4)
