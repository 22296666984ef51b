# MLPerf Inference's ssd-resnet34, up to v2.0. It is never trained: import its weights.
architecture: mlperf_ssd1200
options:
  backbone: resnet34.tv_in1k
pretrained: false
backbone_file: null  # the backbone's weights from a local file, instead of a download
input_size: [1200, 1200]
input_scale: 1.0
tile: null
preprocess:
  - {op: resize, interpolation: bilinear, antialias: false}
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
