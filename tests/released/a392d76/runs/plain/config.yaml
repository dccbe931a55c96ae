seed: 0
ckpt_path: null
objective: null
lightning_package: lightning.pytorch
extensions: {}
model:
  _target_: released.my.Model
  head:
    _target_: lightning_coral.CoralHead
    _partial_: true
    num_classes: 15
  loss:
    _target_: lightning_coral.CoralLoss
    num_classes: 15
    num_groups: null
    bounds: null
data:
  _target_: released.my.Data
ordinal:
  name: coral
  num_classes: 15
  loss:
    _target_: lightning_coral.CoralLoss
    num_classes: 15
    num_groups: null
    bounds: null
  head:
    _target_: lightning_coral.CoralHead
    _partial_: true
    num_classes: 15
callbacks:
  warmup:
    _target_: lightning_coral.BinnerWarmup
    target: 'y'
    mask: null
    offset: null
    scale: null
    refit: false
    loss: null
    head: null
    dataloader: null
    max_batches: null
    fit_data_path: null
    save_path: null
  monitor:
    _target_: lightning_coral.OrdinalMonitor
    candidates: false
    loss: null
trainer:
  _target_: lightning.pytorch.Trainer
  default_root_dir: /tmp/a392d76/runs/plain
  max_epochs: 4
  accelerator: auto
  devices: 1
  strategy: auto
  precision: 32-true
  enable_progress_bar: false
  enable_model_summary: false
  logger:
    _target_: lightning.pytorch.loggers.TensorBoardLogger
    save_dir: /tmp/a392d76/runs/plain
    name: ''
    version: ''
    default_hp_metric: false
