seed: 0
device: auto
precision: auto
train: {epochs: null, max_steps: null, max_minutes: null, target_ap: null, patience: 8,
  eval_every: null, batch_size: null, micro_batch_size: null, drop_last: false, background_images: true,
  crowd_boxes: false, ema: true, norm: local, workers: null, cache_mb: 2048, checkpoint_minutes: 10.0,
  compile: false, device_augment: false, tensorboard: false}
optimizer: {name: adamw, lr: 0.006, lr_batch: 8, lr_scaling: sqrt, backbone_lr_factor: 0.1,
  momentum: 0.9, weight_decay: 0.05, decay_norms_and_biases: false, clip_norm: 10.0}
schedule:
  warmup: 0.04
  warmup_unit: run
  warmup_start: 0.1
  decay: linear
  milestones: []
loss: {matching: aligned, positive_iou: 0.5, negative_iou: 0.5, negatives_per_positive: 10,
  min_negatives: 256, box: giou, box_weight: 6.0, normalize: batch}
augment:
- {name: RandomZoom, min_zoom: 0.7, max_zoom: 1.5}
- {name: RandomHorizontalFlip}
- name: RandomPhotometricDistort
  brightness: [0.75, 1.25]
  contrast: [0.75, 1.25]
  saturation: [0.7, 1.3]
  hue: [-0.02, 0.02]
  shuffle_channels: false
name: ssd
stages: [train, evaluate, export, benchmark, report]
weights: null
data:
  root: /data
  layout: auto
  split: val
  val_fraction: 0.2
  split_seed: 0
  names: null
  train: {annotations: null, images: null}
  val: {annotations: null, images: null}
  test: {annotations: null, images: null}
model:
  architecture: ssd
  options:
    backbone: mobilenetv4_conv_small.e2400_r224_in1k
    backbone_stride: 32
    frozen_stride: 4
    strides: [8, 16, 32, 64]
    width: 64
    shapes_per_cell: 3
    anchor_shapes: null
  pretrained: true
  backbone_file: null
  input_size: null
  preprocess:
  - {op: resize, interpolation: bilinear, antialias: false}
  - {op: to_float}
  - op: normalize
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
  nms: {min_score: 0.01, candidates: 1000, candidate_scope: image, iou: 0.5, max_detections: 300,
    clip: true}
evaluation: {engine: hotcoco, max_detections: 100, analysis: null, resamples: 200,
  seed: 0}
export:
  bgr: false
  layout: NHWC
  shape: null
  fp16_weights: false
  raw: false
  targets: [openvino]
  int8: true
  preprocess: null
  score_images: 500
  min_int8_ratio: 0.99
  calibration_images: 100
  tuning_images: 100
benchmark:
  runtime: auto
  device: auto
  precision: auto
  threads: null
  streams: null
  batch_size: null
  cache_dir: null
  scenarios: [single_stream, offline]
  modes: [performance, accuracy]
  profile: quick
  quick_seconds: 2.0
  scope: mlperf
  latency_bound_ms: 100.0
