"""Sending the callbacks' numbers and pictures to Lightning's loggers."""

import warnings
from collections.abc import Callable, Mapping

import numpy as np
from lightning.pytorch import LightningModule, Trainer
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure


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
    pixels = None
    for logger in trainer.loggers:
        board = getattr(logger, "experiment", None)
        if hasattr(logger, "log_image") or hasattr(board, "add_image"):
            pixels = _render(draw()) if pixels is None else pixels
            if hasattr(logger, "log_image"):
                logger.log_image(key=name, images=[pixels])
            elif board is not None:
                board.add_image(name, pixels, trainer.global_step, dataformats="HWC")


def warn_of_half_precision(trainer: Trainer) -> None:
    """Warn if the precision plugin casts the targets along with the inputs."""
    if trainer.precision in ("bf16-true", "16-true"):
        warnings.warn(
            f"precision={trainer.precision!r} rounds the batch's targets too, which moves some of them into a "
            f"neighbouring class and blurs the metrics. Prefer {trainer.precision.replace('true', 'mixed')!r}.",
            stacklevel=2,
        )


def _render(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]
