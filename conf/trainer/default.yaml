# Add any other argument of the Trainer as +trainer.name=value.
_target_: ${oc.select:lightning_package,lightning.pytorch}.Trainer
default_root_dir: ${hydra:runtime.output_dir}
max_epochs: 5
accelerator: auto
devices: 1
strategy: auto
precision: 32-true
enable_progress_bar: true
enable_model_summary: false
logger:
  _target_: ${oc.select:lightning_package,lightning.pytorch}.loggers.TensorBoardLogger
  save_dir: ${..default_root_dir}
  name: ""
  version: ""
  default_hp_metric: false
