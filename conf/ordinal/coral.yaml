name: coral
num_classes: 15
loss:
  _target_: lightning_coral.CoralLoss
  num_classes: ${..num_classes}
  num_groups: null
  bounds: null
head: # call it with the number of input features
  _target_: lightning_coral.CoralHead
  _partial_: true
  num_classes: ${..num_classes}
