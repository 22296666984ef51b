defaults:
  - shared/hydra
  - _self_

name: bccd  # bccd, voc (2007 and 2012), coco (2017 train and val) or coco_val
mirror: null  # the URL of a folder with the same archives, in place of the publisher
output_dir: null  # null is data/NAME
