lr: 0.05
terminate: null
gate: null
