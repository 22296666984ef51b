# torchvision's ssd300_vgg16.
architecture: ssd300_vgg16
options:
  backbone: VGG16_Weights.IMAGENET1K_FEATURES  # torchvision's name for weights, or timm's, such as vgg16.tv_in1k
  frozen_stages: 1  # of 5
pretrained: true
backbone_file: null  # the backbone's weights from a local file, instead of a download
input_size: [300, 300]
input_scale: 1.0
tile: null
preprocess:
  - {op: resize, interpolation: bilinear, antialias: false}
  - {op: to_float}
  - {op: normalize, mean: [0.48235, 0.45882, 0.40784], std: [0.00392156862745098, 0.00392156862745098, 0.00392156862745098]}  # back to 0..255
nms:
  min_score: 0.01
  candidates: 400
  candidate_scope: class
  iou: 0.45
  max_detections: 200
  clip: true
  agnostic: false
  vote: false
