defaults:
  - shared/hydra
  - adapter: null
  - _self_

source: null  # (required) an image, a video, a folder of them, a quoted glob, a camera's number or a stream's URL
weights: null  # a checkpoint or any exported file; null is the shipped detector of COCO's 80 classes
output_dir: null  # null makes a new folder under outputs/
draw: true  # write each image and video with its detections drawn
format: null  # coco, yolo or voc: also write dataset/, with the detections as labels to correct
max_frames: null  # of each video or stream
reconnect_seconds: 30  # how long a camera or stream that has gone is tried again

min_score: null  # one value, or {cat:0.3,dog:0.6}; null is the threshold stored with the model, or 0.5 if it has none
classes: null  # [cat,dog] keeps only those
iou: null  # NMS drops a box that overlaps a better one of its class by more; null is the model's own
max_detections: null  # in an image; null is the model's own
agnostic: null  # true runs NMS across classes, and false never; null only where two boxes are all but the same
tile: null  # also search tiles of this many pixels a side, for small objects in large photos
tile_overlap: 0.2  # the share of a tile that its neighbour repeats

runtime: auto  # auto follows the type of the file
device: auto
precision: fp32  # bf16, fp16, or auto for the fastest that is native to the device
threads: null  # null for these three follows the hardware; scripts/tune.py finds the best
streams: null
batch_size: null
cache_dir: null  # where OpenVINO keeps compiled models
