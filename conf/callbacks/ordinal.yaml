warmup:
  _target_: lightning_coral.BinnerWarmup
  target: 1 # a key, an index or a dotted path into the batch
  mask: null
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
