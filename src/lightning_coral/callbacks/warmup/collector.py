"""Collecting the warm-up epoch's targets on all ranks, and resuming from a fit-data file."""

import warnings
from contextlib import ExitStack
from itertools import count
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor
from tqdm.auto import tqdm

from lightning_coral.callbacks.ranks import fail_on_all_ranks, gather
from lightning_coral.callbacks.warmup.epoch import WarmupEpoch
from lightning_coral.callbacks.warmup.extractor import TargetExtractor
from lightning_coral.callbacks.warmup.isolation import READ_ONCE_ERROR
from lightning_coral.callbacks.warmup.memory_check import MemoryCheck
from lightning_coral.files import StrPath
from lightning_coral.ordinal.bins.fit_data import FitData

_WARN_AFTER_BATCHES = 50_000
_SPOT_CHECKS = 8


class TargetCollector:
    """Turns each batch into one chunk of targets, possibly empty, so that a chunk's position names its batch.

    Where the ranks hold the same data they take turns, and chunk i is batch i, whatever their number. Otherwise
    each reads its own, and chunk i is batch `i // world` of rank `i % world`.
    """

    def __init__(self, trainer: Trainer, epoch: WarmupEpoch, extract: TargetExtractor) -> None:
        self.trainer = trainer
        self.epoch = epoch
        self.extract = extract
        fingerprints = gather(trainer, epoch.fingerprint)
        self.shares_batches = trainer.world_size == 1 or (len(set(fingerprints)) == 1 and self._first_batches_agree())
        self.n_readers = 1 if self.shares_batches else trainer.world_size
        self.identity = f"{extract}, batches={fingerprints[: self.n_readers]}"

    def collect(self, path: StrPath | None) -> tuple[list[Tensor], dict[str, Any]]:
        """The same chunks on every rank, and what is noted beside them. Only the first rank touches `path`."""
        trainer = self.trainer
        with ExitStack() as store:
            with fail_on_all_ranks(trainer):
                data = store.enter_context(self._resume(path if trainer.is_global_zero else None))
            data.chunks, data.extras = gather(trainer, (data.chunks, data.extras))[0]
            self.extract.n_unusable = 0  # the checks so far have read a batch that is read again
            first = self._read(data)
            if self.extract.units:
                are_whole, counts = zip(*gather(trainer, (self.extract.is_whole, self.extract.n_unusable)), strict=True)
                data.extras["warmup"] |= {"whole": all(are_whole), "n_unusable": sum(counts)}
            with fail_on_all_ranks(trainer):
                self._check_restart(first)
            self._drop_copies(data.chunks)
            data.extras["warmup"]["complete"] = True
            with fail_on_all_ranks(trainer):
                store.close()
        return data.chunks, data.extras["warmup"]

    def _first_batches_agree(self) -> bool:
        if not all(gather(self.trainer, self.epoch.is_replicated)):
            return False
        with fail_on_all_ranks(self.trainer):
            mine = self._first_chunk()
        first, *others = gather(self.trainer, mine)
        return all(_all_close(first, other) for other in others)

    def _resume(self, path: StrPath | None) -> FitData:
        data = FitData(path)
        progress = data.extras.get("warmup", {})
        is_ours = progress.get("identity") == self.identity
        may_differ = self.epoch.is_stream and not progress.get("complete")  # it may come in another order
        if data.chunks and not (is_ours and (may_differ or self._matches(data, batch=0))):
            raise ValueError(
                f"{data.path} holds other targets than this warm-up reads: the data, the selectors, the batch "
                "size or a limit differ. Give another `fit_data_path`, or delete the file. To use it as it is, "
                "give the loss `binner=RriOrdinalBinner.fit_from_iterable([], fit_data_path=..., resume=True)`."
            )
        n_batches = len(data.chunks) // self.n_readers
        if not (data.chunks and self._can_go_on(data, n_batches)):
            n_batches = 0
        del data.chunks[n_batches * self.n_readers :]
        data.extras["warmup"] = {"identity": self.identity, "complete": False}
        return data

    def _can_go_on(self, data: FitData, n_batches: int) -> bool:
        """Only an interrupted pass goes on. Only reading again would show that a finished one is still current."""
        if data.extras["warmup"]["complete"] or self.epoch.is_stream:  # a stream is read from its start anyway
            return False
        spread = np.unique(np.linspace(0, n_batches - 1, _SPOT_CHECKS).round().astype(int))
        return n_batches > 0 and all(self._matches(data, batch=int(batch)) for batch in spread)

    def _matches(self, data: FitData, batch: int) -> bool:
        chunk = next(map(self.extract, self.epoch.batches(batch)), None)
        return _all_close(chunk, data.chunks[batch * self.n_readers])

    def _read(self, data: FitData) -> Tensor | None:
        """Add the missing chunks to `data`, and return the first that this rank has read."""
        trainer = self.trainer
        epoch = self.epoch
        done = len(data.chunks) // self.n_readers
        if self.shares_batches:
            batches = epoch.batches(start=done + trainer.global_rank, stride=trainer.world_size)
        else:
            batches = epoch.batches(start=done)
        own = map(self.extract, batches)
        first = None
        check_memory = MemoryCheck(epoch, self.n_readers)
        silent = not trainer.is_global_zero or trainer.progress_bar_callback is None
        with tqdm(
            desc="Binner warm-up", total=epoch.expected_batches, initial=done, unit="batch", disable=silent
        ) as bar:
            for step in count():
                with fail_on_all_ranks(trainer):
                    data.flush()
                    check_memory(data.chunks)
                    chunk = next(own, None)
                if step == 0:
                    first = chunk
                new_chunks = self._gather_chunks(chunk)
                if not new_chunks:
                    break
                data.chunks += new_chunks
                bar.update(len(new_chunks) // self.n_readers)
                if step == _WARN_AFTER_BATCHES and epoch.may_be_endless:
                    warnings.warn(
                        f"BinnerWarmup has read {step} batches. If the data is endless, give it `max_batches=`.",
                        stacklevel=2,
                    )
        return first

    def _gather_chunks(self, own: Tensor | None) -> list[Tensor]:
        """Every rank's next chunk, or none once all have run out."""
        chunks = gather(self.trainer, own)
        read = [chunk for chunk in chunks if chunk is not None]
        if self.shares_batches or not read:
            return read
        return [_empty_chunk() if chunk is None else chunk for chunk in chunks]  # each rank keeps its position

    def _first_chunk(self) -> Tensor | None:
        return next(map(self.extract, self.epoch.batches()), None)

    def _check_restart(self, first: Tensor | None) -> None:
        """Catch a stream that looked reusable but is fed from elsewhere, such as a queue or a global generator."""
        if first is None or not (self.epoch.is_stream and self.epoch.is_training_data):
            return
        if (again := self._first_chunk()) is None:
            raise ValueError(READ_ONCE_ERROR.format("it was empty when read again"))
        if not _all_close(first, again):
            warnings.warn(
                "The training stream began with other targets when read again. If it does not restart, training "
                "misses the batches that the warm-up read; then give BinnerWarmup a `dataloader=` of its own.",
                stacklevel=2,
            )

    def _drop_copies(self, chunks: list[Tensor]) -> None:
        """Data that does not shard itself gave every rank the same targets. Keep them once."""
        if self.n_readers == 1 or not chunks:
            return
        first, *others = (torch.cat(chunks[rank :: self.n_readers]).sort().values for rank in range(self.n_readers))
        if all(torch.equal(first, other) for other in others):
            chunks[:] = [_empty_chunk() if i % self.n_readers else chunk for i, chunk in enumerate(chunks)]


def _all_close(one: Tensor | None, other: Tensor | None) -> bool:
    """Equal, but for the rounding of targets that an accelerator computes."""
    if one is None or other is None:
        return one is other
    return one.shape == other.shape and torch.allclose(one, other, rtol=1e-6, atol=0)


def _empty_chunk() -> Tensor:
    return torch.empty(0, dtype=torch.float32)
