# @package _global_
# How the shipped detectors were trained. `+experiment=[ssd_large,pretrain]` trains the large one.
name: pretrain
stages: [train, evaluate]

model:
  pretrained: imagenet
  input_size: [384, 384]
  options:
    anchor_shapes: [[[32, 32]], [[64, 64]], [[128, 128]]]  # neutral, since they stay for every later data set

train:
  epochs: 90
  eval_every: 10
  patience: null
  batch_size: 128
  cache_mb: 16384

optimizer:
  lr: 0.003
  lr_batch: 128
  backbone_lr_factor: 0.2

teacher:
  name: facebook/dinov2-small

augment:
  - {name: Mosaic, until: 0.92}
  - {name: RandomZoom, min_zoom: 0.4, max_zoom: 1.5, max_stretch: 1.5}
  - {name: RandomHorizontalFlip}
  - {name: RandomPhotometricDistort, brightness: [0.6, 1.4], contrast: [0.6, 1.4], saturation: [0.4, 1.6], hue: [-0.04, 0.04], shuffle_channels: false}
