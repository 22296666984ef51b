root: null  # a folder of labelled images, or [A,B] to join several; null: the built-in generated scenes
layout: auto  # or coco, voc, yolo, cvat, labelme, label_studio, kitti, csv
reader: null  # your own, as {_target_: module.function}
split: val  # the split to score: train, val, test or all
val_fraction: 0.2  # the share of images held out where the data has no validation split
split_seed: 0  # decides which images those are
as_given: false  # true keeps copies of validation images in train, repeated boxes, and images with a bad record
classes: null  # [cat,dog] keeps those; {cat:pet,dog:pet,bird:null} renames, merges and drops
unlabelled: auto  # images with no label file: background, or skip. auto skips them, unless they are YOLO's and few
coco_boxes: auto  # auto is xywh, checked; or xywh, xyxy, cxcywh, or one of those with n for fractions of the image
exif: auto  # whether boxes were drawn on the upright or the stored pixels; auto follows the annotated size, or is upright
bit_depth: null  # of the values in 16-bit files; null follows the largest value
names: null  # YOLO's class names: a YAML file, or a text file with a name per line
# Overrides, relative to root. annotations: one file of annotations, a VOC list of ids, or a folder with a file per image.
# images: a folder, or for YOLO a list of image files.
train: {annotations: null, images: null}
val: {annotations: null, images: null}
test: {annotations: null, images: null}
