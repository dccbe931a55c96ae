# @package _global_
defaults:
  - override /model: custom
  - override /data: custom
  - override /ordinal: mixture
  - override /callbacks: [ordinal, calibration, rri, jedi]

model:
  _target_: diabetes.Progression
  head: ${ordinal.head}
  loss: ${ordinal.loss}
data:
  _target_: diabetes.Patients
callbacks:
  warmup: { target: y }
  rri:
    inputs: { before: outputs.before, after: outputs.after }
  jedi:
    metric:
      specs: { mae: { direction: lower, best: 0, worst: 100 } }
    inputs: { values: { mae: outputs.error }, scene: batch.group }
