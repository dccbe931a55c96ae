# @package _global_
# The room planner's recipe, on a Scanner's long scans and with sensors of several ranges.
defaults:
  - room
  - _self_

data:
  train_captures: [1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20]
  rig:
    views: 64
    clearance: 0.2
