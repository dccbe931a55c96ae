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
        self.loss = loss
        self.statistics = statistics
        self._block_size = min(_BLOCK_TARGETS, _BLOCK_LOGITS // loss.num_classes)
        self._pending: list[LossCall] = []
        self._n_sets = 0  # of the pending calls
        self._width = 0  # of their largest set
        self._budget = EpochBudget()
        self._totals = HostQueue()
        self._blocks = HostQueue()

    def add(self, call: LossCall) -> None:
        """Count a call."""
        call = call._replace(sets=self._budget.limit(call))
        n_sets, width = call.sets.target.shape
        joint_size = (self._n_sets + n_sets) * max(self._width, width)
        is_unlike = self._pending and self._pending[0].sets.rows.keywords().keys() != call.sets.rows.keywords().keys()
        if len(self._pending) == _MAX_PENDING_CALLS or joint_size > self._block_size or is_unlike:
            self._flush(wait=False)
        self._pending.append(call)
        self._n_sets += n_sets
        self._width = max(self._width, width)

    def finish(self) -> OrdinalStatistics:
        """The statistics of all calls."""
        self._flush(wait=True)
        return self.statistics

    @torch.no_grad()
    def _flush(self, *, wait: bool) -> None:
        """Send the pending calls to the CPU, and add up whatever has arrived there."""
        if self._pending:
            self._send(self._pending)
        self._pending = []
        self._n_sets = 0
        self._width = 0
        self._receive(wait=wait)

    def _send(self, calls: list[LossCall]) -> None:
        losses = torch.stack([call.loss for call in calls])
        weights = torch.stack([call.weight for call in calls])
        self._totals.put([losses, weights], losses.device)

        names = calls[0].sets.rows.keywords()
        columns = [_join(parts) for parts in zip(*(_columns(call.sets) for call in calls), strict=True)]
        sets_per_block = max(self._block_size // self._width, 1)
        blocks = zip(*(column.split(sets_per_block) for column in columns), strict=True)
        for logits, target, valid, counts, *keywords in blocks:
            rows = Rows(valid, **dict(zip(names, keywords, strict=True)))
            self._blocks.put(self._block(logits, target, rows, counts), logits.device)
            self._receive(wait=False)

    def _block(self, logits: Tensor, target: Tensor, rows: Rows, counts: Tensor) -> Block:
        """The loss's own code runs on the device, where its buffers are."""
        loss = self.loss
        known = rows.map(lambda column: torch.where(rows.valid(target), column, 0))
        prediction = loss.decode(logits, **known.keywords("offset", "scale", "group"))
        losses = loss.row_losses(logits, target, **rows.keywords())
        prior_losses = None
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
    return torch.cat([_widen(part, width) for part in parts])


def _widen(sets: Tensor, width: int) -> Tensor:
    if sets.shape[1] == width:
        return sets
    later_axes = (0, 0) * (sets.ndim - 2)
    return pad(sets, (*later_axes, 0, width - sets.shape[1]))
