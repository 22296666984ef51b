# @package _global_
# The most accurate everyday size, for a GPU or patience.
defaults:
  - override /model: ssd

name: ssd_large

model:
  input_scale: 1.35
  options:
    backbone: efficientnet_lite0.ra_in1k
    width: 96
    depth: 3

train:  # it learns sooner than the default network, and then overfits small sets
  min_epochs: 16
  images_per_class: 2000
