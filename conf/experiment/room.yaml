# @package _global_
# The first half of the recipe of ViewPlanner.pretrained("room"). scanning.yaml is the second.
defaults:
  - object
  - _self_

model:
  look_ahead: false
data:
  train_states: 40
  surface_samples: 20000
  train_captures: [1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6, 8, 12, 20]
  rig:
    layout: room
trainer:
  max_epochs: 6
