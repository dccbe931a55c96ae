"""Write the samples of a release. Install that release, then, from `tests/`: python -m released.write_samples FOLDER

Checkpoints hold the paths that they were written at, so give a neutral folder, and copy it here afterwards.
A release's samples are written once, and never again.
"""

import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import lightning as L
import torch
import trimesh
from processes import metrics, run
from released import documented, my, recipes
from released import recipes_326ba75 as later
from released import recipes_a392d76 as latest
from released.recipes import K, Regressor, Y, batches, predictions, train
from tiny_module import TINY_MODULE

from lightning_coral import RriOrdinalBinner
from lightning_coral.nbv import ViewPlanner


def copy_with_journal(path, copy):
    """What `kill -9` would leave now."""
    shutil.copy(path, copy)
    shutil.copy(f"{path}.journal", f"{copy}.journal")


def write_fit_data(folder):
    def on_progress(successes, *_):
        if successes == 3:
            copy_with_journal(folder / "fit.pt", folder / "fit_killed.pt")

    settings = {"num_classes": K, "fit_data_path": folder / "fit.pt", "on_progress": on_progress}
    binner = RriOrdinalBinner.fit_from_iterable(Y.split(16), **settings)
    binner.save(folder / "binner.json")

    def target(batch):
        if torch.equal(batch[1], Y[48:]):
            copy_with_journal(folder / "unfinished.pt", folder / "warmup_killed.pt")
            raise InterruptedError
        return batch[1]

    with suppress(InterruptedError):
        train(Regressor("coral"), batches(), 0, target=target, fit_data_path=folder / "unfinished.pt")
    (folder / "unfinished.pt").unlink()
    train(Regressor("coral"), batches(), 0, fit_data_path=folder / "warmup.pt")
    return {"targets": Y, "labels": binner.transform(Y)}


def write_checkpoint(folder, kind):
    module, resumed, path = Regressor(kind), Regressor(kind), folder / f"{kind}.ckpt"
    train(module, batches(), 2).save_checkpoint(path)
    train(resumed, batches(), 3, path)
    return {"stored": predictions(module), "resumed": predictions(resumed)}


def write_scorer(folder):
    (folder / "meshes").mkdir()
    for n in range(3):
        parts = trimesh.creation.box([1, 0.5 + n / 4, 0.8]).subdivide(), trimesh.creation.cone(0.3, 1 + n / 3, 6)
        trimesh.util.concatenate(parts).export(folder / f"meshes/{n}.ply")
    groups = {"data.rig": recipes.RIG, "data": recipes.SCENES, "model": recipes.SCORER}
    settings = [f"{group}.{name}={value}" for group, values in groups.items() for name, value in values.items()]
    settings += ["data.meshes=meshes", "data.cache_dir=labels", "trainer.max_epochs=4", "+trainer.log_every_n_steps=1"]
    run("coral-train", *settings, "hydra.run.dir=run", cwd=folder)
    shutil.copy(folder / "run/checkpoints/last.ckpt", folder / "scorer.ckpt")
    run("coral-eval", "ckpt_path=scorer.ckpt", "data.cache_dir=labels", "hydra.run.dir=eval", cwd=folder)
    return {
        "stored": recipes.ranking(ViewPlanner.load(folder / "scorer.ckpt"), folder),
        "resumed": recipes.ranking(ViewPlanner(recipes.resumed_scorer(folder)), folder),
        "targets": torch.cat(list(recipes.scene_data(folder).train_targets())),
        "metrics": json.loads((folder / "eval/metrics.json").read_text()),
    }


def write_mixture(folder):
    module, resumed, path = later.Mixture(), later.Mixture(), folder / "mixture.ckpt"
    later.train_calibrated(module, 6).save_checkpoint(path)
    later.train_calibrated(resumed, 7, path)
    (folder / "hyperparameters.pkl").write_bytes(later.pickled_parts(folder))
    return {"stored": later.mixture_predictions(module), "resumed": later.mixture_predictions(resumed)}


def write_cell_scorer(folder):
    stored = shutil.copy(later.train_cell_scorer(folder, "cells", "trainer.max_epochs=4"), folder / "cell_scorer.ckpt")
    resumed = later.train_cell_scorer(folder, "cells", "trainer.max_epochs=6", "ckpt_path=cell_scorer.ckpt")
    paths = {"stored": stored, "resumed": resumed}
    return {name: recipes.ranking(ViewPlanner.load(path), folder) for name, path in paths.items()}


def write_runs(folder):
    run("coral-train", "-m", *TINY_MODULE, "+model.lr=0.05,0.2", "seed=0,1", "hydra.sweep.dir=sweep", cwd=folder)
    return later.leaderboard(folder)


def write_recipe(folder, kind):
    module = latest.Recipe(kind)
    path = folder / f"{kind}.ckpt"
    latest.train(module, 12).save_checkpoint(path)
    (folder / f"{kind}.pkl").write_bytes(latest.pickled_parts(module))
    if kind == "damped":
        from safetensors.torch import save_file  # which the default tests do without

        save_file(module.state_dict(), folder / "damped.safetensors")

    resumed = latest.Recipe(kind)
    latest.train(resumed, 13, path)
    return {"stored": latest.predictions(module, kind), "resumed": latest.predictions(resumed, kind)}


def write_own_run(folder, name):
    run("coral-train", *my.RUNS[name], "trainer.max_epochs=4", f"hydra.run.dir=runs/{name}", cwd=folder)
    latest_checkpoint = max((folder / "runs" / name).glob("checkpoints/*.ckpt")).relative_to(folder)
    settings = ["trainer.max_epochs=6", f"ckpt_path='{latest_checkpoint}'", "hydra.run.dir=resumed"]
    run("coral-train", *my.RUNS[name], *settings, cwd=folder)
    return {"checkpoint": str(latest_checkpoint), "resumed": metrics(folder / "resumed")}


def write_metrics(folder):
    stored = my.persistent_metrics()
    my.update_metrics(stored, 0)
    torch.save(stored.state_dict(), folder / "metrics.pt")
    return my.update_metrics(stored, 1)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    L.seed_everything(0)
    expected = {kind: write_checkpoint(folder, kind) for kind in ("coral", "corn")}
    expected |= {"fit": write_fit_data(folder), "scorer": write_scorer(folder), "mixture": write_mixture(folder)}
    expected |= {"cell_scorer": write_cell_scorer(folder), "leaderboard": write_runs(folder)}
    expected |= {kind: write_recipe(folder, kind) for kind in latest.KINDS}
    expected |= {name: write_own_run(folder, name) for name in my.RUNS}
    expected |= {"metrics": write_metrics(folder)}
    torch.save(expected, folder / "expected.pt")
    documented.write(folder / "documented", runs=[folder / "run", folder / "eval"])
    for name in ("run", "eval", "cells", "board", "resumed"):
        shutil.rmtree(folder / name)
