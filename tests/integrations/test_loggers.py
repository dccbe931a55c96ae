"""Pictures reach MLflow, Comet and W&B with their steps. All three write to a local folder and nowhere else."""

import io
import json
import os
import re
import struct
import zipfile

import lightning as L
import pytest
import pytorch_lightning as pl
from callbacks.harness import fit, loader
from matplotlib.image import imread

from lightning_coral import BinnerWarmup, OrdinalMonitor

# Set on collection, because the packages read some of these when they are first imported.
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_ALLOW_FILE_STORE="true",
    COMET_START_ONLINE="0",  # `CometLogger(online=False)` would record nothing
    COMET_ERROR_TRACKING_ENABLE="0",
    COMET_AUTO_LOG_ENV_DETAILS="0",  # these include asking the clouds' metadata services, even offline
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
)
PICTURES = {("warmup/targets", 0)} | {(f"train/{name}", 6) for name in ("confusion", "calibration", "coverage")}


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))


def train(logger):
    fit(loader(), BinnerWarmup(), OrdinalMonitor(), logger=logger)


def wandb_history(path):
    """The rows in an offline run's file, which holds protobuf records in LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, record = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        _, length, kind = struct.unpack_from("<IHB", data, at)
        record, at = record + data[at + 7 : at + 7 + length], at + 7 + length
        at += -at % 32768 if -at % 32768 < 7 else 0  # a block's end that is too short for a header is padding
        if kind in (1, 4):  # a whole record, or the last piece of one
            items, record = Record.FromString(record).history.item, b""
            yield {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


@pytest.mark.parametrize("loggers", [L.pytorch.loggers, pl.loggers], ids=["lightning", "pytorch_lightning"])
def test_mlflow(loggers, tmp_path):
    train(loggers.MLFlowLogger(tracking_uri=f"file:{tmp_path}/runs"))
    files = list(tmp_path.glob("runs/*/*/artifacts/images/*.png"))
    names = [re.match(r"(.*)\+step\+(\d+)", file.name) for file in files]
    assert {(name[1].replace("~", "/"), int(name[2])) for name in names} == PICTURES
    assert all(imread(file).std() > 0.05 for file in files)


def test_comet(tmp_path):
    nothing_else = dict.fromkeys(["log_env_details", "log_code", "log_git_metadata", "log_git_patch"], False)
    logger = L.pytorch.loggers.CometLogger(offline_directory=str(tmp_path), auto_output_logging=False, **nothing_else)
    try:
        train(logger)
    finally:
        logger.experiment.end()
    with zipfile.ZipFile(next(tmp_path.glob("*.zip"))) as archive:
        messages = [json.loads(line)["payload"] for line in archive.read("messages.json").splitlines()]
        uploads = [message for message in messages if message.get("upload_type") == "visualization"]
        assert {(x["additional_params"]["figName"], x["additional_params"]["step"]) for x in uploads} == PICTURES
        assert all(imread(io.BytesIO(archive.read(upload["file_path"]))).std() > 0.05 for upload in uploads)


def test_wandb_gets_the_steps_and_drops_no_row(tmp_path):
    import wandb

    settings = wandb.Settings(console="off", x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True)
    logger = L.pytorch.loggers.WandbLogger(save_dir=tmp_path, mode="offline", settings=settings)
    try:
        logger.experiment.log({"ahead": 1}, step=1000)  # W&B would drop whatever came with a lower step of its own
        train(logger)
    finally:
        wandb.teardown()
    rows = list(wandb_history(next(tmp_path.glob("wandb/offline-run-*/*.wandb"))))
    logged = {(name, row.get("trainer/global_step")) for row in rows for name in row}
    assert logged >= PICTURES | {("train/skill", 5)}
    assert len(list(tmp_path.glob("wandb/offline-run-*/files/media/images/*/*.png"))) == len(PICTURES)
