"""Keeping the best epoch so far. `ModelCheckpoint` forgets it in another folder, and never checks that it exists."""

import pickle
import warnings
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer

from lightning_coral.archives import check_archive
from lightning_coral.cli.folders import copy_file
from lightning_coral.cli.resuming.origin import ORIGIN_KEY
from lightning_coral.cli.scores import SCORES_KEY

State = dict[str, Any]


def carry_over(trainer: Trainer, checkpoint: State, *, keep_best: bool) -> dict[str, State]:
    """The stored state of each local `ModelCheckpoint` as it holds in this run's folder, by its `state_key`."""
    states = {}
    resumed = Path(str(trainer.ckpt_path))
    callback: Any
    for callback in trainer.checkpoint_callbacks:
        stored = checkpoint["callbacks"].get(callback.state_key, {})
        if not stored.get("dirpath") or "://" in stored["dirpath"] + callback.dirpath:
            continue
        state = {"dirpath": callback.dirpath, "best_model_path": str(resumed), "best_model_score": None}
        states[callback.state_key] = state
        if not keep_best:
            continue

        is_in_place = stored["dirpath"] == callback.dirpath
        if stored["best_model_score"] is not None:
            state |= _keep_best(callback, checkpoint, resumed, is_scored=callback is trainer.checkpoint_callback)
        elif is_in_place and Path(stored["best_model_path"]).is_file():
            state |= stored

        # `save_last` may write nothing until an epoch is better, and the run may be interrupted again before that.
        if callback.save_last and resumed.name == Path(stored["last_model_path"]).name:
            last = Path(callback.dirpath, resumed.name)
            if _copy_unless_taken(resumed, last) == last or is_in_place:
                state["last_model_path"] = str(last)
    return states


def _keep_best(callback: Any, checkpoint: State, resumed: Path, *, is_scored: bool) -> State:
    """The callback's state with its best file in its own folder. If a later epoch took over, so do its scores."""
    stored = checkpoint["callbacks"][callback.state_key]
    best = Path(stored["best_model_path"])
    step = _best_step(checkpoint) if is_scored else None
    if stored["dirpath"] == callback.dirpath and _is_from(best, step):
        return stored

    # The file may have moved with its folder, or have been set aside. The resumed one may be a copy of it.
    folder = Path(stored["dirpath"])
    name = best.relative_to(folder) if best.is_relative_to(folder) else Path(best.name)
    folders = [resumed.parent, folder]
    folders += [earlier / folder.name for earlier in folder.parent.glob("earlier-*")]
    places = [other / name for other in folders] + [best]
    if step is not None:
        places.append(resumed)
    found = next((place for place in places if _is_from(place, step)), None)

    if found is None and step is not None and (found := _successor(checkpoint, folders)):
        later = _read(found)
        name = Path(found.name)
        stored = later["callbacks"][callback.state_key]
        checkpoint[SCORES_KEY] = later[SCORES_KEY]
    if found is None:
        advice = f"Only the epochs from here on will count. If you have a copy, put it beside {resumed}."
        warnings.warn(f"The best checkpoint so far, {best}, is gone, replaced or damaged. {advice}", stacklevel=1)
        return {}

    path = str(_copy_unless_taken(found, callback.dirpath / name))
    score = stored["best_model_score"].clone()
    return {
        "best_model_path": path,
        "best_model_score": score,
        "best_k_models": {path: score},
        "kth_best_model_path": path,
        "kth_value": score,
    }


def _successor(checkpoint: State, folders: list[Path]) -> Path | None:
    """The best file that the same run wrote between this checkpoint and its interruption."""
    for path in dict.fromkeys(path for folder in folders for path in folder.glob("*.ckpt")):
        later = _read(path)
        is_same_run = later.get(ORIGIN_KEY) == checkpoint[ORIGIN_KEY]
        if is_same_run and _best_step(later) == later["global_step"] >= checkpoint["global_step"]:
            return path
    return None


def _copy_unless_taken(source: Path, target: Path) -> Path:
    """Where the file is to be found afterwards. One that is at `target` already may be another run's."""
    if target.exists() or not source.is_file():
        return source
    copy_file(source, target)
    return target


def _is_from(path: Path, step: int | None) -> bool:
    """Whether the file is whole, and no later epoch has replaced it. With no `step`, any epoch will do."""
    if path.is_dir():  # the shards of a distributed checkpoint
        return True
    content = _read(path)
    return bool(content) and step in (None, content.get("global_step"))


def _best_step(checkpoint: State) -> int | None:
    return checkpoint.get(SCORES_KEY, {}).get("best_step")


def _read(path: Path) -> State:
    """A checkpoint, or nothing if the file is missing or damaged."""
    try:
        check_archive(path)
        return torch.load(path, map_location="cpu", mmap=True, weights_only=True)
    except (OSError, RuntimeError, ValueError, pickle.UnpicklingError):
        return {}
