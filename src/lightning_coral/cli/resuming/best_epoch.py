"""Keeping the best epoch so far. `ModelCheckpoint` forgets it in another folder, and never checks that it exists."""

import warnings
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer

from lightning_coral.archives import check_archive
from lightning_coral.cli.folders import copy_file
from lightning_coral.cli.scores import SCORES_KEY

State = dict[str, Any]


def carry_over(trainer: Trainer, checkpoint: dict[str, Any], *, keep_best: bool) -> dict[str, State]:
    """The stored state of each local `ModelCheckpoint` as it holds in this run's folder, by its `state_key`."""
    states, resumed = {}, Path(str(trainer.ckpt_path))
    callback: Any
    for callback in trainer.checkpoint_callbacks:
        stored = checkpoint["callbacks"].get(callback.state_key, {})
        if not stored.get("dirpath") or "://" in stored["dirpath"] + callback.dirpath:
            continue
        is_in_place = stored["dirpath"] == callback.dirpath
        state = {"dirpath": callback.dirpath, "best_model_path": str(resumed), "best_model_score": None}
        if keep_best and stored["best_model_score"] is not None:
            step = checkpoint.get(SCORES_KEY, {}).get("best_step") if callback is trainer.checkpoint_callback else None
            is_intact = is_in_place and _is_from(Path(stored["best_model_path"]), step)
            state |= stored if is_intact else _fetch_best(stored, Path(callback.dirpath), resumed, step)
        elif keep_best and is_in_place and Path(stored["best_model_path"]).is_file():
            state |= stored
        # `save_last` may write nothing until an epoch is better, and the run may be interrupted again before that.
        if keep_best and callback.save_last and resumed.name == Path(stored["last_model_path"]).name:
            last = Path(callback.dirpath, resumed.name)
            if _copy_unless_taken(resumed, last) == last or is_in_place:
                state["last_model_path"] = str(last)
        states[callback.state_key] = state
    return states


def _fetch_best(stored: State, dirpath: Path, resumed: Path, step: int | None) -> State:
    """Find the best checkpoint, the one from `step`, and copy it to `dirpath`."""
    best, folder = Path(stored["best_model_path"]), Path(stored["dirpath"])
    name = best.relative_to(folder) if best.is_relative_to(folder) else Path(best.name)
    places = [resumed.parent / name, best, *[resumed] * (step is not None)]
    places += [earlier / folder.name / name for earlier in folder.parent.glob("earlier-*")]
    if (found := next((place for place in places if _is_from(place, step)), None)) is None:
        advice = f"Only the epochs from here on will count. If you have a copy, put it beside {resumed}."
        warnings.warn(f"The best checkpoint so far, {best}, is gone, replaced or damaged. {advice}", stacklevel=1)
        return {}
    path, score = str(_copy_unless_taken(found, dirpath / name)), stored["best_model_score"]
    ranking = {"best_k_models": {path: score}, "kth_best_model_path": path, "kth_value": score}
    return ranking | {"best_model_path": path, "best_model_score": score}


def _copy_unless_taken(source: Path, target: Path) -> Path:
    """Where the file is to be found afterwards. One that is at `target` already may be another run's."""
    if target.exists() or not source.is_file():
        return source
    copy_file(source, target)
    return target


def _is_from(path: Path, step: int | None) -> bool:
    """Whether the file is whole, and no later epoch has replaced it. Older checkpoints do not name the step."""
    if path.is_dir():  # the shards of a distributed checkpoint
        return True
    try:
        check_archive(path)
    except (OSError, ValueError):
        return False
    return step is None or torch.load(path, map_location="meta", weights_only=True).get("global_step") == step
