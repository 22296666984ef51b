defaults:
  - shared/hydra
  - data: default
  - evaluation: default
  - adapter: null
  - _self_

weights: null  # a checkpoint or any exported file
detections: null  # or a COCO results file
annotations: null  # the COCO annotation file for `detections`; null uses data.root
backbone: null  # {_target_: module.Class}, for a checkpoint that was trained with your own
output_dir: null  # null makes a new folder under outputs/

iou: null  # NMS drops a box that overlaps a better one by more; null for these three is the model's own
max_detections: null  # that the model gives for an image
agnostic: null  # whether NMS runs across classes

runtime: auto  # auto follows the type of the file
device: auto
precision: fp32  # bf16, fp16, or auto for the fastest that is native to the device
threads: null  # null for these three follows the hardware; scripts/tune.py finds the best
streams: null
batch_size: null
cache_dir: null  # where OpenVINO keeps compiled models
