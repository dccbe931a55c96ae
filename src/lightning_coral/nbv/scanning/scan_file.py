"""A scan as a file, from which another process goes on."""

import pickle
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection

from lightning_coral.archives import check_archive
from lightning_coral.files import atomic_write
from lightning_coral.nbv.scanning.approach import Step
from lightning_coral.nbv.scanning.ground_robot import GroundRobot
from lightning_coral.nbv.scanning.progress import Progress
from lightning_coral.nbv.scanning.settings import Settings
from lightning_coral.nbv.scanning.state import ScanState
from lightning_coral.nbv.scenes.cameras.capture import Capture
from lightning_coral.nbv.scenes.cameras.sensor import Sensor

FORMAT_VERSION = 1


def write_scan(path: Path, settings: Settings, scan: ScanState | None, *, has_reachable: bool) -> None:
    """Replace the file at once, so that a process that is killed leaves the earlier one whole."""
    content = {
        "scan_format": FORMAT_VERSION,
        "settings": asdict(settings),
        "has_reachable": has_reachable,
        "scan": scan and _to_plain(scan),
    }
    content = apply_to_collection(content, np.generic, np.generic.item)
    with atomic_write(path) as file:
        torch.save(apply_to_collection(content, np.ndarray, torch.tensor), file)


def read_scan(path: Path) -> tuple[Settings, ScanState | None, bool]:
    """The settings, the scan if it has begun, and whether its scanner had a `reachable`."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no scan at {path}. Give a file that `Scanner.save` wrote.")
    try:
        check_archive(path)
        content = torch.load(path, weights_only=True)
    except (RuntimeError, ValueError, pickle.UnpicklingError) as error:
        raise ValueError(f"{path} is damaged, or is no scan. Give a file that `Scanner.save` wrote.") from error
    if not isinstance(content, dict) or "scan_format" not in content:
        raise ValueError(f"{path} is no scan. Give a file that `Scanner.save` wrote.")
    if content["scan_format"] != FORMAT_VERSION:
        raise ValueError(f"{path} has format {content['scan_format']}. Upgrade lightning-coral to read it.")

    content = apply_to_collection(content, torch.Tensor, torch.Tensor.numpy)
    stored = content["settings"]
    settings = Settings(**stored | {"robot": stored["robot"] and GroundRobot(**stored["robot"])})
    settings.up = stored["up"]  # to the last bit, which normalising it again may change
    return settings, content["scan"] and _from_plain(settings, content["scan"]), content["has_reachable"]


def _to_plain(scan: ScanState) -> dict[str, Any]:
    space = scan.space
    memory = scan.memory
    return {
        "start": space.start,
        "has_left": space.has_left,
        "states": space.map.states,
        "may_be_solid": space.surroundings and space.surroundings.may_be_solid,
        "captures": [vars(capture) for capture in memory.captures],
        "sensor": memory.sensor._asdict(),
        "cloud": memory.cloud.points(),
        "grid": memory.grid.state_dict(),
        "progress": asdict(scan.progress),
        "tried": scan.tried,
        "asked": scan.asked and scan.asked._asdict(),
        "goal": scan.goal,
        "came_by_path": scan.came_by_path,
    }


def _from_plain(settings: Settings, stored: dict[str, Any]) -> ScanState:
    scan = ScanState(settings, stored["start"])
    scan.progress = Progress(**stored["progress"])
    scan.tried = stored["tried"]
    scan.asked = stored["asked"] and Step(**stored["asked"])
    scan.goal = stored["goal"]
    scan.came_by_path = stored["came_by_path"]

    memory = scan.memory
    memory.captures = [Capture(**capture) for capture in stored["captures"]]
    memory.sensor = Sensor(**stored["sensor"])
    memory.cloud.add(stored["cloud"])
    memory.grid.load_state_dict(stored["grid"])

    space = scan.space
    space.camera = memory.captures[-1].pose[:3, 3].copy()
    space.has_left = stored["has_left"]
    space.map.states = stored["states"]
    if space.surroundings:
        space.surroundings.may_be_solid = stored["may_be_solid"]
    return scan
