# @package _global_
# Your own module and datamodule, with none of the view scorer's settings.
defaults:
  - override /model: custom
  - override /data: custom
  - override /callbacks: ordinal
