defaults:
  - ordinal
  - planners
  - _self_

warmup:
  dataloader: datamodule.train_targets # the labels alone, without the features
checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: ${trainer.default_root_dir}/checkpoints
  filename: last
  enable_version_counter: false
