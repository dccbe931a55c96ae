# @package _global_
defaults:
  - override /model: custom
  - override /data: custom
  - override /ordinal: mixture
  - override /callbacks: [ordinal, calibration, rri, jedi]

target: y
model:
  _target_: diabetes.Progression
data:
  _target_: diabetes.Patients
callbacks:
  rri:
    inputs: { before: outputs.before, after: outputs.after }
  jedi:
    metric:
      specs: { mae: { direction: lower, best: 0, worst: 100 } }
    inputs: { values: { mae: outputs.error }, scene: batch.group }
