# @package _global_
# Your own module and datamodule, with none of the view scorer's settings.
# Give model._target_, data._target_ and target.
defaults:
  - override /model: custom
  - override /data: custom
  - override /ordinal: mixture
  - override /callbacks: [ordinal, calibration]
