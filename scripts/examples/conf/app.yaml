defaults:
  - lightning_coral/ordinal: mixture
  - lightning_coral/callbacks: [ordinal, calibration, jedi]
  - lightning_coral/trainer: default
  - _self_

model:
  _target_: diabetes.Progression
  head: ${ordinal.head}
  loss: ${ordinal.loss}
data:
  _target_: diabetes.Patients
callbacks:
  warmup: { target: y }
  jedi:
    metric:
      specs: { mae: { direction: lower, best: 0, worst: 100 } }
    inputs: { values: { mae: outputs.error } }
