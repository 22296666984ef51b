architecture: ssd
options:
  backbone: mobilenetv4_conv_small.e2400_r224_in1k  # any timm model that gives feature maps
  backbone_stride: 32  # the backbone is cut after this stride; the neck adds the coarser levels
  frozen_stride: 4  # pretrained layers up to this stride are not trained; 0 trains all
  strides: [8, 16, 32, 64]  # of the levels that predict
  width: 64  # channels in the neck
  shapes_per_cell: 3
  anchor_shapes: null  # [width, height] lists for each level, in input pixels; null fits them to the data
pretrained: true
backbone_file: null  # the backbone's weights from a local file, instead of timm's hub
input_size: null  # [height, width]; null follows the data
preprocess:
  - {op: resize, interpolation: bilinear, antialias: false}
  - {op: to_float}
  - {op: normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
nms:
  min_score: 0.01
  candidates: 1000
  candidate_scope: image
  iou: 0.5
  max_detections: 300
  clip: true
