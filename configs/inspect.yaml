defaults:
  - shared/hydra
  - adapter: null
  - _self_

weights: null  # a checkpoint or an export; it may also be given bare
