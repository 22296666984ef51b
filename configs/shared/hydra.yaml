# @package _global_
# Hydra's own settings, for every command.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  run:
    dir: .  # unless this or output_dir is set, the command makes a new folder under outputs/
  sweep:
    dir: .  # the same
  output_subdir: null  # Hydra would write .hydra/ over a run that the command goes on to refuse
  job:
    config:
      override_dirname:
        exclude_keys: [values, output_dir, data.root, weights]
