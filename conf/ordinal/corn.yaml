name: corn
num_classes: 15
loss:
  _target_: lightning_coral.CornLoss
  num_classes: ${..num_classes}
  num_groups: null
  bounds: null
head: # call it with the number of input features
  _target_: torch.nn.Linear
  _partial_: true
  out_features: ${lightning_coral.logits:${..num_classes}}
