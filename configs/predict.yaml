# source=PATH  (required) an image, a video, a folder of them, or a quoted glob
weights: null  # a checkpoint or any exported file; null is the shipped detector of COCO's 80 classes
output_dir: null  # null makes a new folder under outputs/
min_score: null  # null is the threshold stored with the model, or 0.5 if it has none
draw: true  # write each image and video with its detections drawn
tile: null  # also search tiles of this many pixels a side, for small objects in large photos
tile_overlap: 0.2  # the share of a tile that its neighbour repeats

runtime: auto  # auto follows the type of the file
device: auto
precision: fp32  # bf16, fp16, or auto for the fastest that is native to the device
threads: null  # null for these three follows the hardware; scripts/tune.py finds the best
streams: null
batch_size: null
cache_dir: null  # where OpenVINO keeps compiled models
