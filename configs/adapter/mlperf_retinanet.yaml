# MLPerf Inference's resnext50_32x4d_fpn.onnx. The file holds its normalisation and NMS.
name: mlperf_retinanet
input: {divisor: 255, size: [800, 800]}
default_classes: openimages
heads:
  - outputs:
      - {layout: DC, columns: [x1, y1, x2, y2]}
      - {layout: D, columns: [score]}
      - {layout: D, columns: [label]}
