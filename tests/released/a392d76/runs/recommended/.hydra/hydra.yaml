hydra:
  run:
    dir: runs/recommended
  sweep:
    dir: ${lightning_coral.new_folder:multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}}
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
  mode: RUN
  searchpath: []
  callbacks: {}
  output_subdir: .hydra
  overrides:
    hydra:
    - hydra.run.dir=runs/recommended
    - hydra.mode=RUN
    task:
    - experiment=custom
    - model._target_=released.my.Model
    - data._target_=released.my.Data
    - +model.head=${ordinal.head}
    - +model.loss=${ordinal.loss}
    - callbacks.warmup.target=y
    - trainer.enable_progress_bar=false
    - ordinal=mixture
    - +ordinal.head.max_damping=4
    - callbacks=[ordinal,calibration,jedi_monitor]
    - +callbacks.best={_target_:lightning.pytorch.callbacks.ModelCheckpoint,monitor:val/crps,save_last:true}
    - trainer.max_epochs=4
  job:
    name: train
    chdir: null
    override_dirname: +callbacks.best={_target_:lightning.pytorch.callbacks.ModelCheckpoint,monitor:val/crps,save_last:true},+model.head=${ordinal.head},+model.loss=${ordinal.loss},+ordinal.head.max_damping=4,callbacks.warmup.target=y,callbacks=[ordinal,calibration,jedi_monitor],data._target_=released.my.Data,experiment=custom,model._target_=released.my.Model,ordinal=mixture,trainer.enable_progress_bar=false,trainer.max_epochs=4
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
    output_dir: /tmp/a392d76/runs/recommended
    choices:
      experiment: custom
      trainer: default
      ordinal: mixture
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
