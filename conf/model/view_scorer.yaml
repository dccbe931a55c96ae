defaults: [/extensions/scorer, _self_]
_target_: lightning_coral.nbv.ViewScorer
objective: ${ordinal.name}
num_classes: ${ordinal.num_classes}
patch_width: 32
width: 96
ranking_weight: 0.3 # of a loss on the order within a candidate set, beside the objective
lr: 4e-3
weight_decay: 0.05
