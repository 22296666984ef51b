architecture: ssd
options:
  backbone: mobilenetv4_conv_small.e2400_r224_in1k  # any timm model that gives feature maps
  backbone_stride: 32  # the backbone is cut after this stride; the neck adds the coarser levels
  frozen_stride: 4  # pretrained layers up to this stride are not trained; 0 trains all
  strides: [8, 16, 32]  # of the levels that predict
  neck: pan  # or top_down
  width: 64  # channels on the neck's finest level, and in the head
  depth: 2  # residual blocks at each step of the pan neck
  head: decoupled  # with sigmoid scores; or multibox, one convolution with softmax
  shapes_per_cell: 1
  anchor_shapes: null  # [width, height] lists for each level, in input pixels; null fits them to the data
# true: the shipped detector with this backbone, if there is one. imagenet: the backbone alone.
# Or another detector's backbone, such as that of facebook/detr-resnet-50 with options.backbone=resnet50.
pretrained: true
backbone_file: null  # the backbone's weights from a local file: its own, or a whole detector's
backbone: null  # your own, as {_target_: module.Class}, in place of options.backbone
input_size: null  # [height, width]; null follows the data
input_scale: 1.0  # times the sides that follow the data, down to the area of 256x256
tile: auto  # train, score and predict on tiles of this many pixels a side; auto if objects would shrink to nothing
preprocess:
  - {op: resize, interpolation: bilinear}  # with no antialias, it is on for photos over three times the input
  - {op: to_float}
  - {op: normalize}  # with no mean and std, those that the backbone was trained with
nms:
  min_score: 0.01
  candidates: null  # null for both limits follows the most crowded training image, from 1000 and 300
  candidate_scope: image
  iou: 0.6
  max_detections: null
  clip: true
  agnostic: false
  vote: true  # average each kept box with the nearby predictions that agree with it
