# MLPerf Inference's resnet34-ssd1200.onnx. The file holds its NMS.
name: mlperf_ssd1200
input:
  divisor: 255
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  size: [1200, 1200]
default_classes: coco
first_label: 1
clip: false
heads:
  - units: fractions
    outputs:
      - {layout: NDC, columns: [x1, y1, x2, y2]}
      - {layout: ND, columns: [score]}
      - {layout: ND, columns: [label]}
