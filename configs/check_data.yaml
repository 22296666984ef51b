defaults:
  - shared/hydra
  - data: default
  - _self_

recipe: []  # arguments as for train.py; they decide the default boxes and the augmentation
samples: 16  # augmented training images on the contact sheet
output_dir: null  # null makes a new folder under outputs/
