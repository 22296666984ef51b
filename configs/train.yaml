defaults:
  - shared/hydra
  - data: default
  - model: ssd
  - evaluation: default
  - export: default
  - benchmark: default
  - _self_

name: ssd  # the experiment; +experiment=NAME picks one from configs/experiment
stages: [train, evaluate, export, benchmark, report]
output_dir: null  # null makes a new folder under outputs/
resume: null  # a run's folder, to carry on with that run
weights: null  # a checkpoint to fine-tune; it decides the architecture
seed: 0
device: auto  # auto, cpu, cuda, cuda:N or mps
precision: auto  # fp32, bf16 or fp16; auto uses bf16 where it is native

train:
  epochs: null  # null is min_epochs, or up to 100 until training has seen images_per_class for each class
  min_epochs: 20
  images_per_class: 4000
  max_steps: null  # the schedule shrinks to fit whichever of these three limits comes first
  max_minutes: null
  target_ap: null  # stop at the first evaluation that reaches this
  patience: 8  # stop after this many evaluations without a better AP
  eval_every: null  # epochs; null spreads about a dozen evaluations over the run
  batch_size: null  # images per step, over all ranks together; null follows the size of the data set
  micro_batch_size: null  # the most images per forward pass on one rank; gradients accumulate over the rest
  drop_last: false  # false fills an epoch's last batch with images from its start
  background_images: true  # train on images with no boxes too
  crowd_boxes: false  # train on crowd boxes as if they were objects
  ema: true  # score and keep a running average of the weights
  norm: auto  # BatchNorm: local to each rank, sync (CUDA only) or frozen; auto is sync where a rank has under 8 images
  workers: null  # loader processes per rank; null follows the hardware
  cache_mb: 2048  # keep decoded training images in memory, if they all fit in this
  checkpoint_minutes: 10
  compile: null  # torch.compile; null is on for a run of two million images or more on one GPU
  cuda_graphs: true  # on one GPU, replay each pass from a captured graph
  tensorboard: false
  mlflow: false  # log to the store that MLFLOW_TRACKING_URI names

optimizer:
  name: adamw  # adamw, adam or sgd
  lr: 0.003
  lr_batch: 8  # the batch size that lr is given for
  lr_scaling: sqrt  # how lr follows the batch size: none, sqrt or linear
  backbone_lr_factor: null  # null is 0.4 from a detector, 0.2 from ImageNet weights, and 1 from scratch
  momentum: 0.9
  weight_decay: 0.05
  decay_norms_and_biases: false
  clip_norm: 10.0

schedule:
  warmup: 0.04
  warmup_unit: run  # run (a share of it), epochs or steps
  warmup_start: 0.1  # times lr
  decay: linear  # linear, cosine, steps (a tenth at each milestone) or none
  milestones: []  # epochs

loss:
  matching: aligned  # aligned (by the model's own predictions), or by overlap: best or ties
  positive_iou: 0.5  # for best and ties; default boxes between the two thresholds are ignored
  negative_iou: 0.5
  negatives_per_positive: 10
  min_negatives: 256  # per image, so that background images teach something
  box: giou  # giou, smooth_l1 or l1
  box_weight: 6.0
  normalize: batch  # divide by the positives of the whole batch, or of each image
  criterion: null  # your own loss, as {_target_: module.Class}

teacher:
  name: null  # a DINOv2 model, on the Hugging Face hub or in a folder, whose features the neck also learns
  weight: 4.0

augment:  # classes of ssd.data.transforms or torchvision.transforms.v2, with their arguments; or {_target_: ...}
  - {name: Mosaic, p: 0.75}  # the rest are whole, or large objects would hardly ever be seen uncut
  - {name: RandomZoom, min_zoom: 0.6, max_zoom: 1.5}
  - {name: SafeHorizontalFlip}
  - {name: RandomPhotometricDistort, brightness: [0.75, 1.25], contrast: [0.75, 1.25], saturation: [0.7, 1.3], hue: [-0.02, 0.02], shuffle_channels: false}

callbacks: []  # your own, as {_target_: module.Class}

export:
  targets: [openvino]  # a run exports only this by default; add onnx and torch here
