engine: hotcoco  # or pycocotools, the reference: the same numbers, far slower
max_detections: null  # scored for each class in each image; null is COCO's 100, or more if the data is more crowded
analysis: null  # the error analysis and the threshold; null runs it for a model and not for a detections file
resamples: 200  # bootstrap draws for the interval of AP; 0 leaves the interval out
seed: 0  # of those draws
voc: false  # also give Pascal VOC 2007's 11-point mAP
