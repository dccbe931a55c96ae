# @package _global_
# The view scorer as a plain regression, for comparison.
model:
  objective: mse
callbacks:
  warmup: null
  monitor: null
