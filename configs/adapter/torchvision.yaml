# torchvision's detectors through torch.onnx.export. The file holds their resize, normalisation and NMS.
name: torchvision
input: {divisor: 255}
default_classes: coco_ids
heads:
  - outputs:
      - {layout: DC, columns: [x1, y1, x2, y2]}
      - {layout: D, columns: [score]}
      - {layout: D, columns: [label]}
