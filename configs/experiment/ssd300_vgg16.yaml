# @package _global_
# torchvision's recipe for ssd300_vgg16 on COCO 2017, at its global batch of 8 x 4 images.
defaults:
  - override /model: ssd300_vgg16

name: ssd300_vgg16

data:
  as_given: true  # the official splits and boxes

train:
  epochs: 120
  patience: null
  eval_every: 1
  batch_size: 32
  micro_batch_size: 4
  drop_last: true
  background_images: false
  crowd_boxes: false
  ema: false
  norm: local

evaluation:
  max_detections: 100

optimizer:
  name: sgd
  lr: 0.002
  lr_batch: 32
  lr_scaling: linear
  backbone_lr_factor: 1.0
  momentum: 0.9
  weight_decay: 0.0005
  decay_norms_and_biases: true
  clip_norm: null

schedule:
  warmup: 1000
  warmup_unit: steps
  warmup_start: 0.001
  decay: steps
  milestones: [80, 110]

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
  - {name: RandomPhotometricDistort}
  - {name: RandomZoomOut}
  - {name: RandomIoUCrop}
  - {name: RandomHorizontalFlip}
