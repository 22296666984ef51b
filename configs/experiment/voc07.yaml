# @package _global_
# Pascal VOC 2007 as the SSD paper ran it: ImageNet weights, 2007 trainval alone, scored on 2007 test.
defaults:
  - override /model: ssd

name: voc07
stages: [train, evaluate]

data:  # in a VOC2007 folder that holds both archives
  as_given: true
  train: {annotations: ImageSets/Main/trainval.txt}
  val: {annotations: ImageSets/Main/test.txt}

evaluation:
  voc: true

model:
  pretrained: imagenet  # the shipped detector has seen COCO
  input_size: [288, 352]
  options:
    backbone: efficientnet_lite0.ra_in1k
  nms:
    vote: false  # the paper has none

train:
  epochs: 30
  eval_every: 1000  # only at the end, so that the test set chooses nothing
  patience: null
  batch_size: 32
  cache_mb: 4096

optimizer:
  lr: 0.003
  lr_batch: 32
  backbone_lr_factor: 0.1

augment:
  - {name: Mosaic, p: 0.5, until: 0.9}
  - {name: RandomZoom, min_zoom: 0.5, max_zoom: 1.5, max_stretch: 1.5}
  - {name: RandomHorizontalFlip}
  - {name: RandomPhotometricDistort, brightness: [0.6, 1.4], contrast: [0.6, 1.4], saturation: [0.4, 1.6], hue: [-0.04, 0.04], shuffle_channels: false}
