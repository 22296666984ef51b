defaults:
  - shared/hydra
  - data: default
  - _self_

works: null  # names, as in the examples; null runs every work whose files are given, but recipe, equal_time and cuda
rounds: 5  # in each, every contender is measured once
seconds: 3  # of one measurement, where a work is a loop
threads: null  # for every contender alike; null uses every core
device: cuda  # of the work named cuda
output_dir: null  # null makes a new folder under outputs/

coco_root: null  # COCO images and labels, for the two checkpoints below
ssdlite320: null  # a trained checkpoint of model=ssdlite320, with 80 classes
ssd300: null  # a trained checkpoint of model=mlperf_ssd300, with 80 classes
everyday: null  # a checkpoint or an OpenVINO export of the everyday model, trained on data.root
preset: null  # a checkpoint of the fastest preset, trained on data.root
stock_state: null  # the state dict of torchvision's SSDLite, trained on data.root
scoring_images: 5000
annotation_images: 118287  # as in COCO's training split
