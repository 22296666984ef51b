targets: [openvino, onnx, torch]
int8: true  # also write model_int8.xml, if openvino is a target
bgr: false  # the input's channels are blue, green, red
layout: NHWC  # of the input; or NCHW
shape: null  # [batch, height, width] to fix the input; null takes any
fp16_weights: false  # halves the float files; they still compute in float32
raw: false  # logits and deltas, with no decoding or NMS
model_api: false  # the OpenVINO files also load in OpenVINO's Model API
preprocess: null  # steps to embed instead of the checkpoint's; docs/export.md lists them
score_images: 500  # each file is scored on at most this many
min_int8_ratio: 0.99  # of the float AP; layers go back to float until it holds
calibration_images: 100  # training images that set the INT8 ranges
tuning_images: 100  # other training images, which choose the layers
