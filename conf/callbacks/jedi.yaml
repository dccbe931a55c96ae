jedi:
  _target_: lightning_coral.MetricMonitor
  name: jedi
  metric:
    _target_: lightning_coral.JEDI
    specs: null # such as {mae: {direction: lower, best: 0, worst: 3}}; null for built-in names
    epsilon: 0.0
    weights: null
  inputs: # paths into the batch and the step's outputs
    values: ??? # a mapping of name to one value a row, or of name to the path of those
    scene: null
    phase: null
