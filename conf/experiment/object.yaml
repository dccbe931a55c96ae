# @package _global_
# The recipe of ViewPlanner.pretrained("object").
defaults:
  - override /model: cell_scorer
  - override /ordinal: mixture

ordinal:
  num_classes: 32
model:
  width: 96
  sight_width: 48
  cell_weight: 4
  look_ahead: true
data:
  generated: 540
  varied: true
  train_states: 32
  train_candidates: 16
  val_states: 1
  test_states: 2
  memory_gb: 5
trainer:
  max_epochs: 5
  gradient_clip_val: 2
