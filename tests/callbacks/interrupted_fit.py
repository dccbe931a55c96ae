"""A fit whose data stalls at a given row, so that a test can send it a signal there. Run by `test_resume.py`."""

import signal
import sys
import time

from callbacks.harness import X, Y, fit
from torch.utils.data import DataLoader, Dataset

from lightning_coral import BinnerWarmup


class Stalling(Dataset):
    def __init__(self, row):
        self.row = row

    def __len__(self):
        return len(Y)

    def __getitem__(self, index):
        if index == self.row:
            print("stalled", flush=True)
            time.sleep(600)
        return X[index], Y[index]


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit it ignored
    fit(DataLoader(Stalling(int(sys.argv[2])), 8, shuffle=True), BinnerWarmup(fit_data_path=sys.argv[1]))
