"""A fit whose two processes Lightning launches itself, for `test_distributed.py`."""

import json
import sys
from pathlib import Path

from callbacks.harness import Counted, Scorer, X, Y, loader, trainer
from callbacks.references import logged
from torch.utils.data import DataLoader

from lightning_coral import JEDI, BinnerWarmup, JediMonitor, MetricMonitor, OrdinalMonitor

if __name__ == "__main__":
    strategy, fails_at = sys.argv[1], int(sys.argv[2])
    scale = {"direction": "lower", "best": 0, "worst": 20}
    cells = MetricMonitor("cells", JEDI({"y": scale}), {"values": {"y": "batch.1"}})
    callbacks = BinnerWarmup(), OrdinalMonitor(), cells, JediMonitor({"val/value_mae": scale})
    run = trainer(*callbacks, strategy=strategy, devices=2)
    run.fit(Scorer(), DataLoader(Counted(fails_at=fails_at), 8), loader(X[:42], Y[:42]))
    run.save_checkpoint("last.ckpt")
    Path("logged.json").write_text(json.dumps(logged(run, "val/")))
