# MLPerf's RetinaNet, from Training v2.0 and Inference v2.1 to v5.1.
architecture: mlperf_retinanet
options:
  backbone: resnext50_32x4d.tv_in1k  # timm's copy of torchvision's IMAGENET1K_V1; any ResNet of timm's fits
  frozen_stages: 2  # conv1 and layer1; BatchNorm is frozen throughout
pretrained: true
backbone_file: null  # the backbone's weights from a local file, instead of a download
input_size: [800, 800]
input_scale: 1.0
tile: null
preprocess:
  - {op: resize, interpolation: bilinear, antialias: false}
  - {op: to_float}
  - {op: normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
nms:
  min_score: 0.05
  candidates: 1000
  candidate_scope: level
  iou: 0.5
  max_detections: 300
  clip: true
  agnostic: false
  vote: false
