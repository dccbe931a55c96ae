"""Collecting the warm-up epoch's targets on all ranks, and resuming from a fit-data file."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from tqdm.auto import tqdm

from lightning_coral.callbacks.epoch import WarmupEpoch
from lightning_coral.callbacks.loaders import ONE_SHOT
from lightning_coral.callbacks.ranks import together
from lightning_coral.files import StrPath
from lightning_coral.ordinal.fit_data import FitData


class TargetCollector:
    """Turns each batch into one chunk of targets, possibly empty, so that a chunk's position names its batch.

    The ranks take turns. Where they hold the same data, chunk i is batch i, whatever their number. Otherwise
    each reads its own, and chunk i is batch `i // world` of rank `i % world`.
    """

    def __init__(self, trainer: Trainer, epoch: WarmupEpoch, extract: Callable[[Any], Tensor]) -> None:
        self.trainer, self.epoch, self.extract = trainer, epoch, extract
        self.n_readers = 1 if epoch.same_on_all_ranks else trainer.world_size
        self.identity = f"{epoch.fingerprint}/{self.n_readers}"

    def collect(self, path: StrPath | None) -> list[Tensor]:
        """The same chunks on every rank. Only the first rank touches `path`."""
        trainer = self.trainer
        with ExitStack() as stack:
            opened: list[FitData] = []

            def open_store() -> tuple[list[Tensor], dict[str, Any]]:
                opened.append(stack.enter_context(self._resume(path if trainer.is_global_zero else None)))
                return opened[0].chunks, opened[0].extras

            chunks, extras = together(trainer, open_store)[0]
            data = opened[0]
            data.chunks, data.extras = chunks, extras
            if not extras["warmup"]["complete"]:
                self._read(data)
                together(trainer, lambda: self._check_restart(data.chunks[trainer.global_rank :][:1]))
                self._drop_copies(data.chunks)
                extras["warmup"]["complete"] = True
            together(trainer, stack.close)
        return data.chunks

    def _resume(self, path: StrPath | None) -> FitData:
        data = FitData(path)
        if data.chunks:
            progress = data.extras.get("warmup", {})
            if progress.get("identity") != self.identity or not self._starts_with(data.chunks[0]):
                raise ValueError(
                    f"{data.path} holds other targets than this warm-up reads: the data, the selectors, the batch "
                    "size or a limit differ. Give another `fit_data_path`, or delete the file. To use it as it is, "
                    "give the loss `binner=RriOrdinalBinner.fit_from_iterable([], fit_data_path=..., resume=True)`."
                )
            if progress["complete"]:
                return data
        # A stream has to be read from its start anyway, and may come in another order.
        n_kept = 0 if self.epoch.is_stream else len(data.chunks) // self.n_readers * self.n_readers
        del data.chunks[n_kept:]
        data.extras["warmup"] = {"identity": self.identity, "complete": False}
        return data

    def _read(self, data: FitData) -> None:
        trainer, epoch = self.trainer, self.epoch
        done = len(data.chunks) // self.n_readers
        turn = (done + trainer.global_rank, trainer.world_size) if epoch.same_on_all_ranks else (done, 1)
        batches = map(self.extract, epoch.batches(*turn))

        def next_chunk() -> Tensor | None:
            data.flush()
            return next(batches, None)

        silent = not trainer.is_global_zero or trainer.progress_bar_callback is None
        with tqdm(desc="Binner warm-up", total=epoch.n_batches, initial=done, unit="batch", disable=silent) as bar:
            while True:
                chunks = together(trainer, next_chunk)
                if not (fresh := [chunk for chunk in chunks if chunk is not None]):
                    return
                padded = [torch.empty(0, dtype=torch.float32) if chunk is None else chunk for chunk in chunks]
                data.chunks += fresh if epoch.same_on_all_ranks else padded
                bar.update(len(fresh) if epoch.same_on_all_ranks else 1)

    def _starts_with(self, chunk: Tensor) -> bool:
        if self.epoch.is_stream and not self.epoch.is_training_data:
            return True  # looking could use up a batch
        first = next(map(self.extract, self.epoch.batches()), chunk[:0])
        return first.shape == chunk.shape and torch.allclose(first, chunk, rtol=1e-4, atol=0)

    def _check_restart(self, first: list[Tensor]) -> None:
        """Catch a stream that looked reusable but is fed from elsewhere, such as a queue or a global generator."""
        if not (self.epoch.is_stream and self.epoch.is_training_data and first and len(first[0])):
            return
        again = next(map(self.extract, self.epoch.batches()), None)
        if again is None:
            raise ValueError(ONE_SHOT.format("it was empty when read again"))
        if not torch.equal(again, first[0]):
            warnings.warn(
                "The training stream began with other targets when read again. If it does not restart, training "
                "misses the batches that the warm-up read; then give BinnerWarmup a `dataloader=` of its own.",
                stacklevel=2,
            )

    def _drop_copies(self, chunks: list[Tensor]) -> None:
        """A stream that does not shard itself gave every rank the same targets. Keep them once."""
        if self.n_readers == 1 or not chunks:
            return
        first, *others = (torch.cat(chunks[rank :: self.n_readers]).sort().values for rank in range(self.n_readers))
        if all(torch.equal(first, other) for other in others):
            chunks[:] = [chunk[:0].clone() if i % self.n_readers else chunk for i, chunk in enumerate(chunks)]
