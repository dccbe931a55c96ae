seed: 0
ckpt_path: null
lightning_package: lightning.pytorch
model:
  _target_: lightning_coral.nbv.ViewScorer
  objective: coral
  num_classes: 15
  patch_width: 4
  width: 8
  ranking_weight: 0.3
  lr: 0.004
  weight_decay: 0.05
data:
  _target_: lightning_coral.nbv.SceneData
  meshes: meshes
  test_meshes: null
  generated: 60
  split: 0
  cache_dir: labels
  rig:
    layout: object
    up: z
    views: 16
    width: 16
    height: 12
    fov: 60
    noise: 0.002
    seed: 0
  weighting: face
  train_states: 8
  val_states: 2
  test_states: 4
  train_candidates: 24
  candidates: 64
  seed: 0
  batch_size: 8
  num_workers: 0
  memory_gb: 2
ordinal:
  name: coral
  num_classes: 15
  loss:
    _target_: lightning_coral.CoralLoss
    num_classes: 15
  head:
    _target_: lightning_coral.CoralHead
    _partial_: true
    num_classes: 15
callbacks:
  warmup:
    _target_: lightning_coral.BinnerWarmup
    target: 1
    mask: null
    loss: null
    head: null
    dataloader: datamodule.train_targets
    max_batches: null
    fit_data_path: null
    save_path: null
  monitor:
    _target_: lightning_coral.OrdinalMonitor
    candidates: true
    loss: null
  rri:
    _target_: lightning_coral.MetricMonitor
    name: rri
    metric:
      _target_: lightning_coral.RRI
      epsilon: 1.0e-12
    inputs:
      before: outputs.before
      after: outputs.after
      mask: batch.valid
      scores: outputs.scores
  jedi:
    _target_: lightning_coral.MetricMonitor
    name: jedi
    metric:
      _target_: lightning_coral.JEDI
      specs:
        regret:
          direction: lower
          best: 0
          worst: 0.5
        mae:
          direction: lower
          best: 0
          worst: 0.5
        concordance:
          direction: higher
          best: 1
          worst: 0
      epsilon: 0.0
      weights: null
    inputs:
      values: outputs.quality
      scene: outputs.scene
      phase: outputs.phase
  rri_best:
    _target_: lightning_coral.MetricMonitor
    name: rri_best
    stages:
    - test
    metric:
      _target_: lightning_coral.RRI
      epsilon: 1.0e-12
    inputs:
      before: outputs.before
      after: outputs.after
      mask: batch.valid
      scores: batch.rri
  rri_random:
    _target_: lightning_coral.MetricMonitor
    name: rri_random
    stages:
    - test
    metric:
      _target_: lightning_coral.RRI
      epsilon: 1.0e-12
    inputs:
      before: outputs.before
      after: outputs.after
      mask: batch.valid
      scores: outputs.constant
  rri_farthest:
    _target_: lightning_coral.MetricMonitor
    name: rri_farthest
    stages:
    - test
    metric:
      _target_: lightning_coral.RRI
      epsilon: 1.0e-12
    inputs:
      before: outputs.before
      after: outputs.after
      mask: batch.valid
      scores: batch.features.farthest
  rri_coverage:
    _target_: lightning_coral.MetricMonitor
    name: rri_coverage
    stages:
    - test
    metric:
      _target_: lightning_coral.RRI
      epsilon: 1.0e-12
    inputs:
      before: outputs.before
      after: outputs.after
      mask: batch.valid
      scores: batch.features.coverage
  checkpoint:
    _target_: lightning.pytorch.callbacks.ModelCheckpoint
    dirpath: /tmp/06335a0/run/checkpoints
    filename: last
    enable_version_counter: false
trainer:
  _target_: lightning.pytorch.Trainer
  default_root_dir: /tmp/06335a0/run
  max_epochs: 4
  accelerator: auto
  devices: 1
  strategy: auto
  precision: 32-true
  enable_progress_bar: true
  enable_model_summary: false
  logger:
    _target_: lightning.pytorch.loggers.TensorBoardLogger
    save_dir: /tmp/06335a0/run
    name: ''
    version: ''
    default_hp_metric: false
  log_every_n_steps: 1
