lr: 0.2
terminate: null
gate: null
