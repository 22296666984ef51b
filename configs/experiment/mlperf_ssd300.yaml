# @package _global_
# MLPerf Training v1.1's SSD on COCO 2017, in the reference's configuration of 8 x 128 images.
defaults:
  - override /model: mlperf_ssd300

name: mlperf_ssd300

data:
  as_given: true  # the official splits and boxes

train:
  epochs: 70
  target_ap: 0.23
  patience: null
  eval_every: 5
  batch_size: 1024
  micro_batch_size: 32  # also the span of BatchNorm; 128 on a GPU with the memory for it
  background_images: false
  crowd_boxes: true
  ema: false
  norm: local

evaluation:
  max_detections: 100

optimizer:
  name: sgd
  lr: 0.0025
  lr_batch: 32
  lr_scaling: linear
  backbone_lr_factor: 1.0
  momentum: 0.9
  weight_decay: 0.0005
  decay_norms_and_biases: true
  clip_norm: null

schedule:
  warmup: 2.619685
  warmup_unit: epochs
  warmup_start: 0.0
  decay: steps
  milestones: [40, 50]

loss:
  matching: best
  positive_iou: 0.5
  negative_iou: 0.5
  negatives_per_positive: 3
  min_negatives: 0
  box: smooth_l1
  box_weight: 1.0
  normalize: image

augment:
  - {name: RandomIoUCrop, rule: all, trials: 1}
  - {name: RandomHorizontalFlip}
  - {name: ColorJitter}
