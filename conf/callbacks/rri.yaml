rri:
  _target_: lightning_coral.MetricMonitor
  name: rri
  metric:
    _target_: lightning_coral.RRI
    epsilon: 1e-12
  inputs: # paths into the batch and the step's outputs
    before: batch.before
    after: batch.after
    mask: null
    scores: null
