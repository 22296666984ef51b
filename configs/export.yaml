defaults:
  - data: default
  - export: default
  - _self_

weights: null  # a checkpoint
output_dir: null  # null makes a new folder under outputs/
