"""`BinnerWarmup`: reading the training targets once, on all ranks, without changing the training that follows."""

from lightning_coral.callbacks.warmup.callback import BinnerWarmup

__all__ = ["BinnerWarmup"]
