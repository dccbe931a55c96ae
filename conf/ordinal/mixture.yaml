# The recipe that we recommend for a skewed target.
name: mixture
num_classes: 64
loss:
  _target_: lightning_coral.CrpsLoss
  num_classes: ${..num_classes}
  bins: tails # or quantile, uniform, log, or a list of edges
  classes: null # the values of a rating, such as [1, 2, 3, 4, 5]; then set num_classes to their number
  class_weights: null
  threshold_weights: width
  num_groups: null # if the loss is called with group=
  bounds: null # hard limits, such as [0, null]
head: # call it with the number of input features
  _target_: lightning_coral.MixtureHead
  _partial_: true
  num_classes: ${..num_classes}
