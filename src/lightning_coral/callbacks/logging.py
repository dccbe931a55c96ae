"""Sending the callbacks' numbers and pictures to Lightning's loggers."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule, Trainer
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from lightning_coral.callbacks.lightning_internals import is_a


def loader_suffix(index: int, n_loaders: int) -> str:
    """What Lightning appends to a name that is logged for one of several loaders."""
    return f"/dataloader_idx_{index}" if n_loaders > 1 else ""


def log_scalars(module: LightningModule, scalars: Mapping[str, float]) -> None:
    """Log an epoch's values, which every rank must offer under the same names."""
    for name, value in scalars.items():
        module.log(name, value, sync_dist=True, reduce_fx="mean", add_dataloader_idx=False, batch_size=1)


def log_figure(trainer: Trainer, name: str, draw: Callable[[], Figure]) -> None:
    """Send a figure to the loggers that take images. If there are none, it is not drawn."""
    if not trainer.is_global_zero or trainer.fast_dev_run:  # type: ignore[attr-defined]
        return
    senders = [_image_sender(logger, name, trainer.global_step) for logger in trainer.loggers]
    if not any(senders):
        return
    pixels = _render(draw())
    for send in filter(None, senders):
        send(pixels)


def log_histogram(trainer: Trainer, name: str, counts: np.ndarray) -> None:
    """Send how many targets each class has to TensorBoard. Other loggers have no call for a ready histogram."""
    classes = np.arange(len(counts))
    for logger in trainer.loggers:
        if hasattr(writer := getattr(logger, "experiment", None), "add_histogram_raw"):
            sums = counts.sum(), counts @ classes, counts @ classes**2
            writer.add_histogram_raw(  # type: ignore[union-attr]
                name, -0.5, len(counts) - 0.5, *sums, (classes + 0.5).tolist(), counts.tolist(), trainer.global_step
            )


def _image_sender(logger: Any, name: str, step: int) -> Callable[[np.ndarray], object] | None:
    """Return the function that gives a picture to `logger`, or None if it takes none."""
    if hasattr(logger, "log_image"):
        # WandbLogger files `step` under "trainer/global_step". W&B's own step, which must only grow, is left alone.
        at_step = {"step": step} if "step" in inspect.signature(logger.log_image).parameters else {}
        return lambda pixels: logger.log_image(key=name, images=[pixels], **at_step)
    if is_a(logger, "MLFlowLogger"):
        key = re.sub(r"[^\w./ -]", "_", name, flags=re.ASCII)  # MLflow refuses other characters
        return lambda pixels: logger.experiment.log_image(logger.run_id, pixels, key=key, step=step)
    if is_a(logger, "CometLogger"):
        return lambda pixels: logger.experiment.log_image(pixels, name=name, step=step)
    if hasattr(getattr(logger, "experiment", None), "add_image"):
        return lambda pixels: logger.experiment.add_image(name, pixels, step, dataformats="HWC")
    return None


def _render(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]
