seed: 0
device: auto
precision: auto
train: {epochs: 70, max_steps: null, max_minutes: null, target_ap: 0.23, patience: null,
  eval_every: 5, batch_size: 1024, micro_batch_size: 32, drop_last: false, background_images: false,
  crowd_boxes: true, ema: false, norm: local, workers: null, cache_mb: 2048, checkpoint_minutes: 10.0,
  compile: false, device_augment: false, tensorboard: false}
optimizer: {name: sgd, lr: 0.0025, lr_batch: 32, lr_scaling: linear, backbone_lr_factor: 1.0,
  momentum: 0.9, weight_decay: 0.0005, decay_norms_and_biases: true, clip_norm: null}
schedule:
  warmup: 2.619685
  warmup_unit: epochs
  warmup_start: 0.0
  decay: steps
  milestones: [40, 50]
loss: {matching: best, positive_iou: 0.5, negative_iou: 0.5, negatives_per_positive: 3,
  min_negatives: 0, box: smooth_l1, box_weight: 1.0, normalize: image}
augment:
- {name: RandomIoUCrop, rule: all, trials: 1}
- {name: RandomHorizontalFlip}
- {name: ColorJitter}
name: mlperf_ssd300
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
  architecture: mlperf_ssd300
  options: {backbone: resnet34.tv_in1k}
  pretrained: true
  backbone_file: null
  input_size: [300, 300]
  preprocess:
  - {op: resize, interpolation: bilinear, antialias: true}
  - {op: to_float}
  - op: normalize
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
  nms: {min_score: 0.05, candidates: 200, candidate_scope: class, iou: 0.5, max_detections: 200,
    clip: false}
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
