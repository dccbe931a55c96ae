"""A fit whose data stalls at a given row, so that `test_resume.py` can send it a signal there."""

import sys
import time

from callbacks.harness import Counted, fit
from processes import PATIENCE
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
    data = DataLoader(Stalling(fails_at=int(row)), 8, shuffle=True)
    fit(data, BinnerWarmup(fit_data_path=path), devices=int(n_ranks))
