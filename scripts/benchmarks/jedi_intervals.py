"""How often the 95% intervals of `compare_jedi` hold the truth, and what a million cells cost."""

import tempfile
import time
from pathlib import Path

import numpy as np

from lightning_coral import JEDI, JEDICells, compare_jedi

TRIALS = 1000
PHASES = 4


def simulate(rng, n_scenes, n_seeds):
    """Two equally good models. Scenes differ most, with a long tail of hard ones, and their phases move together."""
    scene, phase = np.divmod(np.arange(n_scenes * PHASES), PHASES)
    ease, models = 0.1 + 0.8 * rng.beta(4, 2, n_scenes), {}
    for name in "ab":
        liking, models[name] = rng.normal(0, 0.02, n_scenes), []
        for luck in rng.normal(0, 0.01 * (n_seeds > 1), n_seeds):
            metric = JEDI()
            metric.update({"accuracy": (ease + liking)[scene] + luck + rng.normal(0, 0.02, len(scene))}, scene, phase)
            models[name].append(metric.cells())
    return models, 0.1 + 0.8 * 4 / 6


def coverage():
    print("| scenes | seeds | score | difference |\n| --- | --- | --- | --- |")
    rng = np.random.default_rng(0)
    for n_scenes, n_seeds in [(3, 1), (5, 1), (10, 1), (30, 1), (100, 1), (10, 3), (100, 3), (100, 10)]:
        hits = []
        for trial in range(TRIALS):
            models, truth = simulate(rng, n_scenes, n_seeds)
            a = next(model for model in compare_jedi(models, resamples=1000, seed=trial) if model.name == "a")
            hits.append([a.lower <= truth <= a.upper, a.leads["b"].lower <= 0 <= a.leads["b"].upper])
        print(f"| {n_scenes} | {n_seeds} |", *(f"{share:.1%} |" for share in np.mean(hits, axis=0)), flush=True)


def timed(name, function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    print(f"{name}: {time.process_time() - start:.1f} s of CPU time")
    return result


def speed():
    rng, (scene, phase), models = np.random.default_rng(0), np.divmod(np.arange(1_000_000), PHASES), {}
    for name in "ab":
        metric = JEDI()
        metric.update({key: rng.uniform(size=len(scene)) for key in ("accuracy", "kappa", "spearman")}, scene, phase)
        models[name] = timed("JEDI.cells", metric.cells)
    timed("compare_jedi, two models", compare_jedi, models)
    with tempfile.TemporaryDirectory() as folder:
        timed("JEDICells.save", models["a"].save, Path(folder, "cells.json"))
        timed("JEDICells.load", JEDICells.load, Path(folder, "cells.json"))


if __name__ == "__main__":
    speed()
    coverage()
