warmup:
  _target_: lightning_coral.BinnerWarmup
  target: 1 # a key, an index or a dotted path into the batch
  mask: null
  offset: null # selectors too; the bins cut (target - offset) / scale
  scale: null
  refit: false # true fits new bins for a model that has some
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
