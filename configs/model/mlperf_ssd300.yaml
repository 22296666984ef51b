# MLPerf Training's SSD, up to v1.1.
architecture: mlperf_ssd300
options:
  backbone: resnet34.tv_in1k  # timm's copy of torchvision's ImageNet weights
pretrained: true
backbone_file: null  # the backbone's weights from a local file, instead of a download
input_size: [300, 300]
input_scale: 1.0
tile: null
preprocess:
  - {op: resize, interpolation: bilinear, antialias: true}
  - {op: to_float}
  - {op: normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
nms:
  min_score: 0.05
  candidates: 200
  candidate_scope: class
  iou: 0.5
  max_detections: 200
  clip: false
  agnostic: false
  vote: false
