# @package _global_
# Your own module and datamodule, with none of the view scorer's settings.
# We recommend adding ordinal=mixture and callbacks=[ordinal,calibration]: see docs/hydra.md.
defaults:
  - override /model: custom
  - override /data: custom
  - override /callbacks: ordinal
