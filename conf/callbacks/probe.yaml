probe:
  _target_: lightning_coral.DistributionProbe
  target: 1 # a key, an index or a dotted path into the batch
  layer: null # the submodule whose input is the features; null for the last linear or convolutional layer that runs
  loss: null # null for CrpsLoss(), or such as {_target_: lightning_coral.CrpsLoss, bounds: [0, null]}
  mask: null # selectors too
  offset: null
  scale: null
  censored: null
  group: null
  confidences: [0.8] # of the intervals that are logged
