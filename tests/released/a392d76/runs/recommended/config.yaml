seed: 0
ckpt_path: null
objective: null
lightning_package: lightning.pytorch
extensions: {}
model:
  _target_: released.my.Model
  head:
    _target_: lightning_coral.MixtureHead
    _partial_: true
    num_classes: 64
    max_damping: 4
  loss:
    _target_: lightning_coral.CrpsLoss
    num_classes: 64
    bins: tails
    classes: null
    class_weights: null
    threshold_weights: width
    num_groups: null
    bounds: null
data:
  _target_: released.my.Data
ordinal:
  name: mixture
  num_classes: 64
  loss:
    _target_: lightning_coral.CrpsLoss
    num_classes: 64
    bins: tails
    classes: null
    class_weights: null
    threshold_weights: width
    num_groups: null
    bounds: null
  head:
    _target_: lightning_coral.MixtureHead
    _partial_: true
    num_classes: 64
    max_damping: 4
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
  calibration:
    _target_: lightning_coral.IntervalCalibration
    loss: null
  jedi_monitor:
    _target_: lightning_coral.JediMonitor
    name: val/jedi
    specs:
      val/spearman: null
      val/coverage_80: null
    epsilon: 0.0
    weights: null
  best:
    _target_: lightning.pytorch.callbacks.ModelCheckpoint
    monitor: val/crps
    save_last: true
trainer:
  _target_: lightning.pytorch.Trainer
  default_root_dir: /tmp/a392d76/runs/recommended
  max_epochs: 4
  accelerator: auto
  devices: 1
  strategy: auto
  precision: 32-true
  enable_progress_bar: false
  enable_model_summary: false
  logger:
    _target_: lightning.pytorch.loggers.TensorBoardLogger
    save_dir: /tmp/a392d76/runs/recommended
    name: ''
    version: ''
    default_hp_metric: false
