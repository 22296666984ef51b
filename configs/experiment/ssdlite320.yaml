# @package _global_
# torchvision's recipe for ssdlite320_mobilenet_v3_large on COCO 2017, at its global batch of 8 x 24 images.
defaults:
  - override /model: ssdlite320

name: ssdlite320

data:
  as_given: true  # the official splits and boxes

train:
  epochs: 660
  patience: null
  eval_every: 1
  batch_size: 192
  micro_batch_size: 24  # also the span of BatchNorm
  drop_last: true
  background_images: false
  crowd_boxes: false
  ema: false
  norm: local

evaluation:
  max_detections: 100

optimizer:
  name: sgd
  lr: 0.15
  lr_batch: 192
  lr_scaling: linear
  backbone_lr_factor: 1.0
  momentum: 0.9
  weight_decay: 0.00004
  decay_norms_and_biases: true
  clip_norm: null

schedule:
  warmup: 609  # one step less than an epoch of COCO
  warmup_unit: steps
  warmup_start: 0.001
  decay: cosine

loss:
  matching: best
  positive_iou: 0.5
  negative_iou: 0.5
  negatives_per_positive: 3
  min_negatives: 0
  box: smooth_l1
  box_weight: 1.0
  normalize: batch

augment:
  - {name: RandomIoUCrop}
  - {name: RandomHorizontalFlip}
