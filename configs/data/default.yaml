root: null  # a COCO, Pascal VOC or YOLO folder; null: the built-in generated scenes
layout: auto  # or coco, voc, yolo
split: val  # the split to score: train, val or test; all, where the data has no validation split
val_fraction: 0.2  # the share of images held out where the data has no validation split
split_seed: 0  # decides which images those are
names: null  # YOLO's class names: a YAML file, or a text file with a name per line
# Overrides, relative to root. annotations: a COCO .json file, a VOC list of ids or folder of .xml files,
# or a folder of YOLO .txt files. images: a folder, or for YOLO a list of image files.
train: {annotations: null, images: null}
val: {annotations: null, images: null}
test: {annotations: null, images: null}
