"""Reading the view scorer's checkpoints."""

import inspect
import pickle
from pathlib import Path
from typing import Any

import torch

from lightning_coral.files import StrPath, nearest_folder
from lightning_coral.nbv.scorer.network import FORMAT_VERSION, ViewScorer

_USUAL_PLACES = ("*.ckpt", *("*/" * depth + "checkpoints/*.ckpt" for depth in range(3)))


def existing_checkpoint(path: StrPath) -> Path:
    """The path of a file, or an error that lists the checkpoints near it."""
    path = Path(path).expanduser()
    if not path.is_file():
        folder = nearest_folder(path)
        found = sorted(str(file) for pattern in _USUAL_PLACES for file in folder.glob(pattern))
        raise FileNotFoundError(f"There is no checkpoint at {path}. Found below {folder}: {found[-10:]}.")
    return path


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The contents of a view scorer's checkpoint, or an error that says why the file is none."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
        raise ValueError(f"{path} is cut off or is no checkpoint. Give a .ckpt file from coral-train.") from error
    version = checkpoint.get("view_scorer_format") if isinstance(checkpoint, dict) else None
    if version is None:
        raise ValueError(f"{path} is not a view scorer's checkpoint. Load other modules with `load_from_checkpoint`.")
    if version != FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}. Upgrade lightning-coral to read it.")
    return checkpoint


def restore_scorer(checkpoint: dict[str, Any]) -> ViewScorer:
    """The scorer in a checkpoint that has been read already. `load_from_checkpoint` would read it again."""
    stored = checkpoint["hyper_parameters"]
    scorer = ViewScorer(**{name: stored[name] for name in inspect.signature(ViewScorer).parameters if name in stored})
    scorer.load_state_dict(checkpoint["state_dict"])
    return scorer


def trained_layout(checkpoint: dict[str, Any]) -> str:
    """Whether the scorer was trained on the "object" or the "room" layout."""
    return checkpoint.get("datamodule_hyper_parameters", {}).get("rig", {}).get("layout", "object")
