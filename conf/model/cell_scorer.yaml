defaults: [/extensions/scorer, _self_]
_target_: lightning_coral.nbv.CellScorer
objective: ${ordinal.name}
num_classes: ${ordinal.num_classes}
width: 64
sight_width: 32
cell_weight: 2 # of the losses on each cell's error, and on how much of it a view removes
look_ahead: false # plan each view together with the best one to follow it
ranking_weight: 0.3 # of a loss on the order within a candidate set
lr: 4e-3
weight_decay: 0.05
