"""The pictures that `coral-eval` writes."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from lightning_coral.nbv.data.label_cache import Scene
from lightning_coral.nbv.planning.results import Rollouts
from lightning_coral.nbv.planning.view_planner import ViewPlanner
from lightning_coral.nbv.scenes.rig import Rig

_COLOURS = {"random": "0.55", "coverage": "#009e73", "farthest": "#0072b2", "heuristic": "#cc79a7"}
_COLOURS |= {"scorer": "#d55e00", "oracle": "black", "frontier": "#009e73"}
_OTHER_COLOURS = ("#e69f00", "#56b4e9", "#882255", "#999933", "#332288")


def plot_error_curves(rollouts: Rollouts, by_distance: bool = False) -> Figure:
    """Each planner's error against the number of views, or against the mean distance moved by then."""
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    count = len(rollouts.scenes)
    title = f"{count} held-out scene{'s' * (count > 1)}: mean and 95% interval"
    draw_error_curves(figure.subplots(), rollouts, title, by_distance)
    return figure


def draw_error_curves(axes: Axes, rollouts: Rollouts, title: str, by_distance: bool = False) -> None:
    """Draw each planner's mean error, with its interval, against the number of views or the distance."""
    colours = cycle(_OTHER_COLOURS)
    lines = []
    for planner, errors in rollouts.values["error"].items():
        mean = errors.mean((0, 1))
        colour = _COLOURS.get(planner) or next(colours)
        x = rollouts.values["path"][planner].mean((0, 1)) if by_distance else np.arange(len(mean)) + 1
        lines += axes.plot(x, mean, "--" if planner == "oracle" else "o-", color=colour, markersize=4)
        axes.fill_between(x, *rollouts.interval(planner), color=colour, alpha=0.1, linewidth=0)
    axes.set(
        xlabel="distance moved" if by_distance else "views",
        ylabel="error, as a share of the first view's",
        yscale="log",
    )
    axes.set_title(title, fontsize="medium")
    axes.xaxis.set_major_locator(MaxNLocator(integer=not by_distance))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    axes.grid(alpha=0.25)
    for text in axes.legend(lines, list(rollouts.picks), frameon=False).get_texts():
        text.set_parse_math(False)


def plot_scene(scorer: ViewPlanner, scene: Scene, rig: Rig, weighting: str | None) -> Figure:
    """The cloud of two views, and the other views coloured by predicted and by true RRI."""
    labels = scene.labels()
    captured = labels.starts[:2].tolist()
    candidates = labels.remaining(captured)
    cloud = np.concatenate([capture.points() for capture in labels.captures(captured)]) @ rig.upright
    eyes = labels.poses[:, :3, 3] @ rig.upright
    aims = labels.poses[:, :3, 2] @ rig.upright
    true = labels.score(captured, candidates, weighting).rri.numpy()
    seen = labels.observe(captured, candidates)
    ranked = sorted(scorer.rank(seen.captures, seen.candidates, volume=seen.volume), key=lambda view: view.index)
    panels = {"predicted": np.array([view.rri for view in ranked]), "true": true}
    figure = Figure(figsize=(11, 5.4), layout="constrained")
    figure.suptitle(scene.name.encode(errors="replace").decode(), parse_math=False)
    for position, (title, rri) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, 2, position, projection="3d", title=f"{title} RRI", computed_zorder=False)
        axes.scatter(*cloud.T, s=1, color="0.3", linewidths=0)
        axes.quiver(*eyes[candidates].T, *aims[candidates].T, length=0.25, color="0.7", linewidth=0.6)
        dots = axes.scatter(*eyes[candidates].T, c=rri, s=28, vmin=0, vmax=np.max([*panels.values()]), depthshade=False)
        axes.scatter(*eyes[captured].T, s=70, marker="^", color="black", depthshade=False, label="captured")
        axes.scatter(*eyes[candidates[rri.argmax()]], s=200, facecolor="none", edgecolor="#d55e00", label="best")
        axes.set_box_aspect(np.ptp([axes.get_xlim(), axes.get_ylim(), axes.get_zlim()], axis=1), zoom=1.15)
        axes.set_axis_off()
    axes.legend(frameon=False, loc="lower right")
    figure.colorbar(dots, ax=figure.axes, shrink=0.7, label="RRI")
    return figure
