# DETR from Hugging Face's transformers. The class names are in the config.json beside the file.
name: detr
input:
  divisor: 255
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  antialias: true
  shorter_side: 800
  longer_side: 1333
default_classes: coco_ids
min_score: 0
clip: false
heads:
  - units: fractions
    activation: softmax
    no_object: last
    outputs:
      - {name: pred_boxes, layout: NDC, columns: [cx, cy, w, h]}
      - {name: logits, layout: NDC, columns: [class_scores]}
