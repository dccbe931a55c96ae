"""The pictures that `coral-eval` writes."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from lightning_coral.nbv.data.label_cache import Scene
from lightning_coral.nbv.planning.planners import Step, learned, oracle
from lightning_coral.nbv.planning.rollout import Rollouts
from lightning_coral.nbv.scenes.rig import Rig
from lightning_coral.nbv.scorer.network import ViewScorer

_COLOURS = {"random": "0.55", "coverage": "#009e73", "farthest": "#0072b2", "scorer": "#d55e00", "oracle": "black"}


def plot_error_curves(rollouts: Rollouts) -> Figure:
    """Each planner's error against the number of views."""
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for position, (planner, errors) in enumerate(rollouts.errors.items()):
        mean, colour = errors.mean(0), _COLOURS.get(planner, f"C{position}")
        views = np.arange(len(mean)) + 1
        axes.plot(views, mean, "--" if planner == "oracle" else "o-", color=colour, markersize=4, label=planner)
        axes.fill_between(views, *rollouts.interval(planner), color=colour, alpha=0.13, linewidth=0)
    axes.set(xlabel="views", ylabel="error, as a share of the first view's", yscale="log", xticks=views)
    axes.set_title(f"{len(rollouts.scenes)} held-out scenes: mean and 95% interval", fontsize="medium")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    return figure


def plot_scene(scorer: ViewScorer, scene: Scene, rig: Rig, weighting: str) -> Figure:
    """The cloud of two views, and the other views coloured by predicted and by true RRI."""
    labels = scene.labels()
    captured = labels.starts[:2].tolist()
    candidates = labels.remaining(captured)
    cloud = np.concatenate([capture.points() for capture in labels.captures(captured)]) @ rig.upright
    eyes, aims = labels.poses[:, :3, 3] @ rig.upright, labels.poses[:, :3, 2] @ rig.upright
    step = Step(labels, captured, candidates, weighting, scene.rng())
    panels = {"predicted": learned(scorer, step), "true": oracle(step)}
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
