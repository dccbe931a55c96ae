# The view scorer's metrics, and the RRI of what each baseline would pick from the same candidates.
defaults:
  - rri
  - jedi
  - _self_

monitor:
  _target_: lightning_coral.OrdinalMonitor
  candidates: true
rri:
  inputs: { before: outputs.before, after: outputs.after, mask: batch.valid, scores: outputs.scores }
jedi:
  metric:
    specs:
      regret: { direction: lower, best: 0, worst: 0.5 }
      mae: { direction: lower, best: 0, worst: 0.5 }
      concordance: { direction: higher, best: 1, worst: 0 }
  inputs: { values: outputs.quality, scene: outputs.scene, phase: outputs.phase }

rri_best: &baseline
  _target_: lightning_coral.MetricMonitor
  name: rri_best
  stages: [test]
  metric:
    _target_: lightning_coral.RRI
    epsilon: ${oc.select:callbacks.rri.metric.epsilon,1e-12}
  inputs: &inputs { before: outputs.before, after: outputs.after, mask: batch.valid, scores: batch.rri }
rri_random: { <<: *baseline, name: rri_random, inputs: { <<: *inputs, scores: outputs.constant } }
rri_farthest: { <<: *baseline, name: rri_farthest, inputs: { <<: *inputs, scores: batch.baselines.farthest } }
rri_coverage: { <<: *baseline, name: rri_coverage, inputs: { <<: *inputs, scores: batch.baselines.coverage } }
rri_heuristic: { <<: *baseline, name: rri_heuristic, inputs: { <<: *inputs, scores: batch.baselines.heuristic } }
