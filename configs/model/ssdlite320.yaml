# torchvision's ssdlite320_mobilenet_v3_large. The published model was trained from scratch.
architecture: ssdlite320
options:
  backbone: mobilenetv3_large_100.ra_in1k  # if pretrained: timm's name, or MobileNet_V3_Large_Weights.IMAGENET1K_V1
  full_tail: ${..pretrained}  # from scratch, the last three blocks have half the channels
pretrained: false
backbone_file: null  # the backbone's weights from a local file, instead of a download
input_size: [320, 320]
input_scale: 1.0
tile: null
preprocess:
  - {op: resize, interpolation: bilinear, antialias: false}
  - {op: to_float}
  - {op: normalize, mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5]}
nms:
  min_score: 0.001
  candidates: 300
  candidate_scope: class
  iou: 0.55
  max_detections: 300
  clip: true
  agnostic: false
  vote: false
