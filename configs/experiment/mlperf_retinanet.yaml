# @package _global_
# MLPerf Training v5.1's RetinaNet on Open Images, in the reference's configuration of 8 x 32 images.
defaults:
  - override /model: mlperf_retinanet

name: mlperf_retinanet

data:
  as_given: true  # the official splits and boxes

train:
  epochs: 26
  target_ap: 0.34
  patience: null
  eval_every: 1
  batch_size: 256
  micro_batch_size: 2  # BatchNorm is frozen, so this changes only speed and memory; 32 on an 80 GB GPU
  drop_last: true
  background_images: true
  crowd_boxes: true
  ema: false
  norm: frozen

evaluation:
  max_detections: 100

optimizer:
  name: adam
  lr: 0.0001
  lr_batch: 256
  lr_scaling: none
  backbone_lr_factor: 1.0
  momentum: 0.9
  weight_decay: 0.0
  decay_norms_and_biases: true
  clip_norm: null

schedule:
  warmup: 1.0
  warmup_unit: epochs
  warmup_start: 0.001
  decay: none

loss:
  matching: ties
  positive_iou: 0.5
  negative_iou: 0.4
  box: l1
  box_weight: 1.0
  normalize: image

augment:
  - {name: RandomHorizontalFlip}
