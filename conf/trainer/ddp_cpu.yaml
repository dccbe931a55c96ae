defaults:
  - default
  - _self_

accelerator: cpu
devices: 2
strategy: ddp_spawn # plain ddp would run a whole --multirun sweep again in each rank
