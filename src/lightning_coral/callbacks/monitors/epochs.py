"""Adding up the calls of an ordinal loss over an epoch, at little cost to the step."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_coral.callbacks.host_queue import HostQueue
from lightning_coral.callbacks.loss_calls import EpochBudget, LossCall, Sets
from lightning_coral.callbacks.monitors.ordinal_statistics import Block, OrdinalStatistics
from lightning_coral.ordinal import OrdinalLoss
from lightning_coral.ordinal.rows import Rows

_MAX_PENDING_CALLS = 64
_BLOCK_TARGETS = 1 << 13
_BLOCK_LOGITS = 1 << 19


class Epoch:
    """Adds calls up in blocks, which are large enough to be cheap per target and small enough for the CPU's cache."""

    def __init__(self, loss: OrdinalLoss, statistics: OrdinalStatistics) -> None:
        self.loss, self.statistics = loss, statistics
        self._block_size = min(_BLOCK_TARGETS, _BLOCK_LOGITS // loss.num_classes)
        self._pending: list[LossCall] = []
        self._n_sets = self._width = 0  # of the pending calls
        self._budget = EpochBudget()
        self._totals, self._blocks = HostQueue(), HostQueue()

    def add(self, call: LossCall) -> None:
        """Count a call."""
        call = call._replace(sets=self._budget.limit(call))
        n_sets, width = call.sets.target.shape
        joint_size = (self._n_sets + n_sets) * max(self._width, width)
        is_unlike = self._pending and self._pending[0].sets.rows.keywords().keys() != call.sets.rows.keywords().keys()
        if len(self._pending) == _MAX_PENDING_CALLS or joint_size > self._block_size or is_unlike:
            self._flush(wait=False)
        self._pending.append(call)
        self._n_sets, self._width = self._n_sets + n_sets, max(self._width, width)

    def finish(self) -> OrdinalStatistics:
        """The statistics of all calls."""
        self._flush(wait=True)
        return self.statistics

    @torch.no_grad()
    def _flush(self, *, wait: bool) -> None:
        """Send the pending calls to the CPU, and add up whatever has arrived there."""
        if self._pending:
            sets, _, losses, weights = zip(*self._pending, strict=True)
            self._totals.put([torch.stack(losses), torch.stack(weights)], losses[0].device)
            columns, step = map(_join, zip(*map(_columns, sets), strict=True)), max(self._block_size // self._width, 1)
            self._pending, self._n_sets, self._width = [], 0, 0
            for logits, target, valid, counts, *given in zip(*(c.split(step) for c in columns), strict=True):
                rows = Rows(valid, **dict(zip(sets[0].rows.keywords(), given, strict=True)))
                self._blocks.put(self._block(logits, target, rows, counts), logits.device)
                self._receive(wait=False)
        self._receive(wait=wait)

    def _block(self, logits: Tensor, target: Tensor, rows: Rows, counts: Tensor) -> Block:
        """The loss's own code runs on the device, where its buffers are."""
        loss, known = self.loss, rows.map(lambda column: torch.where(rows.valid(target), column, 0))
        prediction = loss.decode(logits, **known.keywords("offset", "scale", "group"))
        losses, prior_losses = loss.row_losses(logits, target, **rows.keywords()), None
        if loss.binner.bin_counts is not None:
            priors = loss.binner.threshold_priors().to(logits.device, non_blocking=logits.is_cuda)
            prior_losses = loss.row_losses(loss.prior_logits(priors).expand_as(logits), target, **rows.keywords())
        return Block(prediction, target, rows, counts, losses, prior_losses)

    def _receive(self, *, wait: bool) -> None:
        for totals in self._totals.get(wait=wait):
            self.statistics.add_totals(*totals)
        for block in self._blocks.get(wait=wait):
            self.statistics.add(self.loss, Block(*block))


def _columns(sets: Sets) -> tuple[Tensor, ...]:
    """The logits, targets, validity, counts and given keywords, with sets and candidates as their first axes."""
    ones = torch.ones_like(sets.valid, dtype=torch.float32)
    counts = ones if sets.counts is None else ones * sets.counts.unsqueeze(-1)
    return sets.logits, sets.target, sets.valid, counts, *sets.rows.keywords().values()


def _join(parts: tuple[Tensor, ...]) -> Tensor:
    """Concatenate sets of candidates, filling up the smaller ones with zeros, which makes them invalid."""
    if len(parts) == 1:
        return parts[0]
    width = max(part.shape[1] for part in parts)
    return torch.cat(
        [p if p.shape[1] == width else pad(p, (0, 0) * (p.ndim - 2) + (0, width - p.shape[1])) for p in parts]
    )
