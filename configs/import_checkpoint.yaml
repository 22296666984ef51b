defaults:
  - shared/hydra
  - model: null
  - _self_

source: null  # a state dict from MLPerf or torchvision, or COCO_V1 to have torchvision download its own
classes: null  # [cat,dog], without the background; null takes the file's, or COCO's or Open Images' by their count
output_dir: null  # null makes a new folder under outputs/
