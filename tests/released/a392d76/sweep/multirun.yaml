hydra:
  run:
    dir: ${lightning_coral.new_folder:outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}}
  sweep:
    dir: sweep
    subdir: ${hydra.job.num}
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    _target_: hydra._internal.core_plugins.basic_sweeper.BasicSweeper
    max_batch_size: null
    params: null
  help:
    app_name: coral-train
    header: Train and test your own module (start from experiment=custom ordinal=mixture),
      or the view scorer.
    footer: 'Powered by Hydra (https://hydra.cc)

      Use --hydra-help to view Hydra specific help

      '
    template: '${hydra.help.header}

      == Configuration groups ==

      Compose your configuration from those groups (group=option)


      $APP_CONFIG_GROUPS


      == Config ==

      Override anything in the config (foo.bar=value)


      $CONFIG


      ${hydra.help.footer}

      '
  hydra_help:
    template: 'Hydra (${hydra.runtime.version})

      See https://hydra.cc for more info.


      == Flags ==

      $FLAGS_HELP


      == Configuration groups ==

      Compose your configuration from those groups (For example, append hydra/job_logging=disabled
      to command line)


      $HYDRA_CONFIG_GROUPS


      Use ''--cfg hydra'' to Show the Hydra config.

      '
    hydra_help: ???
  hydra_logging:
    version: 1
    formatters:
      simple:
        format: '[%(asctime)s][HYDRA] %(message)s'
    handlers:
      console:
        class: logging.StreamHandler
        formatter: simple
        stream: ext://sys.stdout
    root:
      level: INFO
      handlers:
      - console
    loggers:
      logging_example:
        level: DEBUG
    disable_existing_loggers: false
  job_logging:
    version: 1
    formatters:
      simple:
        format: '[%(asctime)s][%(name)s][%(levelname)s] - %(message)s'
    handlers:
      console:
        class: logging.StreamHandler
        formatter: simple
        stream: ext://sys.stdout
      file:
        class: logging.FileHandler
        formatter: simple
        filename: ${hydra.runtime.output_dir}/${hydra.job.name}.log
    root:
      level: INFO
      handlers:
      - console
      - file
    disable_existing_loggers: false
  env: {}
  mode: MULTIRUN
  searchpath: []
  callbacks: {}
  output_subdir: .hydra
  overrides:
    hydra:
    - hydra.sweep.dir=sweep
    - hydra.mode=MULTIRUN
    task:
    - experiment=custom
    - model._target_=tiny_module.Line
    - callbacks=jedi
    - trainer.max_epochs=2
    - ++callbacks.jedi.metric.specs={mae:{direction:lower,best:0,worst:4}}
    - callbacks.jedi.inputs.values={mae:outputs.error}
    - callbacks.jedi.inputs.scene=batch.scene
    - trainer.enable_progress_bar=false
    - +model.lr=0.05,0.2
    - seed=0,1
  job:
    name: train
    chdir: null
    override_dirname: ++callbacks.jedi.metric.specs={mae:{direction:lower,best:0,worst:4}},+model.lr=0.05,0.2,callbacks.jedi.inputs.scene=batch.scene,callbacks.jedi.inputs.values={mae:outputs.error},callbacks=jedi,experiment=custom,model._target_=tiny_module.Line,seed=0,1,trainer.enable_progress_bar=false,trainer.max_epochs=2
    id: ???
    num: ???
    config_name: train
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys: []
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: /tmp/a392d76
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: lightning_coral.conf
      schema: pkg
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: ???
    choices:
      experiment: custom
      trainer: default
      callbacks: jedi
      ordinal: coral
      data: custom
      model: custom
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: default
      hydra/hydra_logging: default
      hydra/hydra_help: default
      hydra/help: default
      hydra/sweeper: basic
      hydra/launcher: basic
      hydra/output: default
  verbose: false
seed: 0
ckpt_path: null
objective: null
lightning_package: lightning.pytorch
extensions: {}
model:
  _target_: tiny_module.Line
data:
  _target_: ???
ordinal:
  name: coral
  num_classes: 15
  loss:
    _target_: lightning_coral.CoralLoss
    num_classes: ${..num_classes}
    num_groups: null
    bounds: null
  head:
    _target_: lightning_coral.CoralHead
    _partial_: true
    num_classes: ${..num_classes}
callbacks:
  jedi:
    _target_: lightning_coral.MetricMonitor
    name: jedi
    metric:
      _target_: lightning_coral.JEDI
      specs:
        mae:
          direction: lower
          best: 0
          worst: 4
      epsilon: 0.0
      weights: null
    inputs:
      values:
        mae: outputs.error
      scene: batch.scene
      phase: null
trainer:
  _target_: ${oc.select:lightning_package,lightning.pytorch}.Trainer
  default_root_dir: ${hydra:runtime.output_dir}
  max_epochs: 2
  accelerator: auto
  devices: 1
  strategy: auto
  precision: 32-true
  enable_progress_bar: false
  enable_model_summary: false
  logger:
    _target_: ${oc.select:lightning_package,lightning.pytorch}.loggers.TensorBoardLogger
    save_dir: ${..default_root_dir}
    name: ''
    version: ''
    default_hp_metric: false
