# @package _global_
# Your own module as it is, with its own head and loss. DistributionProbe gives it calibrated distributions.
# Give model._target_, data._target_ and target.
defaults:
  - override /model: custom
  - override /data: custom
  - override /callbacks: probe
