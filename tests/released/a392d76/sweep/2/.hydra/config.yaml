seed: 0
ckpt_path: null
objective: null
lightning_package: lightning.pytorch
extensions: {}
model:
  _target_: tiny_module.Line
  lr: 0.2
data:
  _target_: ???
ordinal:
  name: coral
  num_classes: 15
  loss:
    _target_: lightning_coral.CoralLoss
    num_classes: ${..num_classes}
    num_groups: null
    bounds: null
  head:
    _target_: lightning_coral.CoralHead
    _partial_: true
    num_classes: ${..num_classes}
callbacks:
  jedi:
    _target_: lightning_coral.MetricMonitor
    name: jedi
    metric:
      _target_: lightning_coral.JEDI
      specs:
        mae:
          direction: lower
          best: 0
          worst: 4
      epsilon: 0.0
      weights: null
    inputs:
      values:
        mae: outputs.error
      scene: batch.scene
      phase: null
trainer:
  _target_: ${oc.select:lightning_package,lightning.pytorch}.Trainer
  default_root_dir: ${hydra:runtime.output_dir}
  max_epochs: 2
  accelerator: auto
  devices: 1
  strategy: auto
  precision: 32-true
  enable_progress_bar: false
  enable_model_summary: false
  logger:
    _target_: ${oc.select:lightning_package,lightning.pytorch}.loggers.TensorBoardLogger
    save_dir: ${..default_root_dir}
    name: ''
    version: ''
    default_hp_metric: false
