# @package _global_
# Fine-tunes the room planner on a Scanner's long scans, with sensors of several ranges. It is the second half of the
# recipe of ViewPlanner.pretrained("room").
defaults:
  - room
  - _self_

callbacks:
  start:
    _target_: lightning_coral.nbv.StartFrom
    planner: room # or the path of a checkpoint
model:
  lr: 1e-3
data:
  generated: 90
  train_states: 48
  train_captures: [1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20]
  rig:
    views: 64
    clearance: 0.2
trainer:
  max_epochs: 3
