# Ultralytics' YOLOv8 and later, as ONNX or OpenVINO. The class names and the size are in the file's metadata.
name: ultralytics
input: {divisor: 255, resize: letterbox, fill: 114}
min_score: 0.001  # these three are those of MLPerf's YOLO benchmark
iou: 0.7
max_detections: 300
heads:
  - outputs:  # end to end, or exported with nms=True
      - {layout: NDC, columns: [x1, y1, x2, y2, score, label]}
  - needs_nms: true
    outputs:
      - {layout: NCD, columns: [cx, cy, w, h, class_scores]}
