"""A fit whose data stalls at a given row, so that `test_resume.py` can send it a signal there."""

import signal
import sys
import time

from callbacks.harness import PATIENCE, Counted, fit
from torch.utils.data import DataLoader

from lightning_coral import BinnerWarmup


class Stalling(Counted):
    def __getitem__(self, index):
        if index == self.fails_at:
            print("stalled", flush=True)
            time.sleep(PATIENCE)
        return super().__getitem__(index)


if __name__ == "__main__":
    path, row, n_ranks = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit it ignored
    data = DataLoader(Stalling(fails_at=int(row)), 8, shuffle=True)
    fit(data, BinnerWarmup(fit_data_path=path), devices=int(n_ranks))
