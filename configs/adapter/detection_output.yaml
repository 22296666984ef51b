# The SSDs of the Open Model Zoo and of OpenVINO's Model API. The settings in a file's model_info replace `input`.
name: detection_output
input: {channels: bgr}
heads:
  - units: fractions
    outputs:
      - {layout: 11DC, columns: [image, label, score, x1, y1, x2, y2]}
  - outputs:
      - {layout: NDC, columns: [x1, y1, x2, y2, score]}
      - {layout: ND, columns: [label]}
