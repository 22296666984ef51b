defaults:
  - shared/hydra
  - data: default
  - export: default
  - _self_

weights: null  # a checkpoint
backbone: null  # {_target_: module.Class}, for a checkpoint that was trained with your own
output_dir: null  # null makes a new folder under outputs/

iou: null  # NMS drops a box that overlaps a better one by more; null for these three is the model's own
max_detections: null  # that the model gives for an image
agnostic: null  # whether NMS runs across classes
