# A run that starts in the same second as another gets the suffix -1, -2, ...
hydra:
  run:
    dir: ${lightning_coral.new_folder:outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}}
  sweep:
    dir: ${lightning_coral.new_folder:multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}}
