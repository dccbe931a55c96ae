"""The pretrained planners against the untrained ones and the oracle, on real objects, real rooms and a recording.

DATA holds the folders meshes, rooms and recorded/kitchen.
"""

import argparse
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from oracle_views import print_header, print_row

from lightning_coral.nbv import Rollouts, SceneData, ViewPlanner, roll_out
from lightning_coral.nbv.data.loaders import stage_states
from lightning_coral.nbv.planning.planners import baselines
from lightning_coral.nbv.planning.plots import draw_error_curves

SPLITS = (0, 1, 2)
VALIDATION_ROOMS, TEST_ROOMS = ("living_room", "classroom"), ("staircase", "grey_and_white_room")
SAMPLES = 20_000


def single_steps(planner: ViewPlanner, data: SceneData, with_volume: bool = True) -> dict[str, float]:
    """The RRI of `rank`'s first view as a share of the best, how often intervals hold, and how often it warns."""
    states, rows = stage_states("test", data.unseen_scenes, data.settings), []
    for state in (states[index] for index in range(len(states))):
        candidates = state.candidates[state.valid]
        true, seen = (
            state.labels.score(state.captured, candidates).rri,
            state.labels.observe(state.captured, candidates),
        )
        with warnings.catch_warnings(record=True, action="always") as caught:
            ranked = planner.rank(seen.captures, seen.candidates, volume=seen.volume if with_volume else None)
        holds = np.mean([view.interval[0] <= true[view.index] <= view.interval[1] for view in ranked])
        rows.append([true[ranked[0].index], true.max(), holds, bool(caught)])
    picked, best, holds, warns = np.mean(rows, axis=0)
    return {"share": picked / best, "holds": holds, "warns": warns}


def baseline_shares(data: SceneData) -> dict[str, float]:
    states = stage_states("test", data.unseen_scenes, data.settings)
    rows, planners = [], baselines(data.cache.rig.layout)
    for state in (states[index] for index in range(len(states))):
        candidates = state.candidates[state.valid]
        true, seen = (
            state.labels.score(state.captured, candidates).rri,
            state.labels.observe(state.captured, candidates),
        )
        picks = {name: true[planner(seen).argmax()] for name, planner in planners.items()}
        rows.append(picks | {"random": true.mean(), "oracle": true.max()})
    return {name: float(sum(row[name] for row in rows) / sum(row["oracle"] for row in rows)) for name in rows[0]}


def run(settings: dict, checkpoint: Path | None, views: int, starts: int) -> tuple[Rollouts, dict[str, dict]]:
    """The roll-outs on one set of scenes, and each planner's figures for single steps."""
    data = SceneData(**settings)
    planners = {"pretrained": ViewPlanner.pretrained(data.cache.rig.layout)}
    planners |= {"scorer": ViewPlanner.load(checkpoint)} if checkpoint else {}
    rollouts = roll_out(planners, data, views=views, starts=starts)
    steps = {name: {"share": share} for name, share in baseline_shares(data).items()}
    return rollouts, steps | {name: single_steps(planner, data) for name, planner in planners.items()}


def run_kitchen(settings: dict) -> list[list[str]]:
    planner, rows = ViewPlanner.pretrained("room"), []
    for label, captures, count in (("1 to 4", [1, 2, 3, 4], 200), ("20", [20], 60)):
        data = SceneData(**settings, captures=captures, test_states=count)
        data.prepare_test_data()
        steps, shares = [single_steps(planner, data, given) for given in (True, False)], baseline_shares(data)
        cells = [f"{found['share']:.3f}" for found in steps]
        rows.append([label, *cells, *(f"{shares[name]:.3f}" for name in ("heuristic", "coverage", "random"))])
    return rows


def joined(parts: list[Rollouts]) -> Rollouts:
    """The errors of several sets of scenes as one result."""
    first = parts[0]
    picks = {name: np.concatenate([part.picks[name] for part in parts]) for name in first.picks}
    values = {
        measure: {name: np.concatenate([part.values[measure][name] for part in parts]) for name in first.picks}
        for measure in first.values
    }
    return Rollouts([scene for part in parts for scene in part.scenes], picks, values)


def report(title: str, results: list[tuple[Rollouts, dict]]) -> Rollouts:
    parts, steps = zip(*results, strict=True)
    rollouts = joined(parts)
    print(f"\n{title}")
    print_header("planner", "error after five views", "lead [95%]", "lead in each", "RRI", "80% holds", "warned")
    for name, errors in rollouts.scalars["error_at_5"].items():
        lead, means = rollouts.compare(name), {key: np.mean([x[name][key] for x in steps]) for key in steps[0][name]}
        cells = [name, f"{np.exp(np.log(errors.mean(1)).mean()):.2%}"]
        cells.append(f"{lead.value:.0%} [{lead.lower:.0%}, {lead.upper:.0%}] over {lead.baseline}")
        cells.append(", ".join(f"{part.compare(name).value:.0%}" for part in parts))
        cells += [f"{means['share']:.3f}", *(f"{means[key]:.0%}" if key in means else "" for key in ("holds", "warns"))]
        print_row(cells)
    return rollouts


def plot(panels: dict[str, Rollouts]) -> Figure:
    """The error curves side by side, above the first panel's legend."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    for axes, (title, rollouts) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        draw_error_curves(axes, rollouts, title.replace("_", " "))
        axes.get_legend().remove()
    lines, names = figure.axes[0].lines, list(next(iter(panels.values())).picks)
    figure.legend(lines, names, loc="outside lower center", ncols=len(names), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache-dir", default=".label-cache")
    parser.add_argument("--checkpoint", type=Path, help="another scorer to run on the objects")
    parser.add_argument("--plot", help="write the error curves of the objects and the test rooms to this file")
    args = parser.parse_args()
    cache = {"cache_dir": args.cache_dir, "weighting": "face"}  # unless a number of samples is given
    SceneData(args.data / "meshes", **cache).prepare_data()

    def room(name: str, samples: int | None) -> dict:
        rig = {"layout": "room", "up": "z" if name == "living_room" else "y"}
        return cache | {"test_meshes": args.data / f"rooms/{name}.ply", "rig": rig, "surface_samples": samples}

    splits = [cache | {"meshes": args.data / "meshes", "split": split, "test_states": 16} for split in SPLITS]
    groups = {
        "Objects": [(split, args.checkpoint, 7, 8) for split in splits],
        "Test rooms": [(room(name, SAMPLES), None, 7, 32) for name in TEST_ROOMS],
        "Validation rooms": [(room(name, SAMPLES), None, 5, 32) for name in VALIDATION_ROOMS],
        "Test rooms, by faces": [(room(name, None), None, 5, 32) for name in TEST_ROOMS],
    }
    kitchen = cache | {"test_meshes": args.data / "recorded/kitchen", "rig": {"layout": "room", "up": "-y"}}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), torch.set_num_threads, [1]) as pool:
        jobs = {title: [pool.submit(run, *job) for job in group] for title, group in groups.items()}
        rows = pool.submit(run_kitchen, kitchen)
        found = {title: report(title, [job.result() for job in group]) for title, group in jobs.items()}
    print("\nKitchen")
    print_header("captures", "with a volume", "without", "heuristic", "coverage", "random")
    for row in rows.result():
        print_row(row)
    if args.plot:
        rooms = {name: job.result()[0] for name, job in zip(TEST_ROOMS, jobs["Test rooms"], strict=True)}
        plot({f"{len(found['Objects'].scenes)} objects": found["Objects"]} | rooms).savefig(args.plot, dpi=100)


if __name__ == "__main__":
    main()
