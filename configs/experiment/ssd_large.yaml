# @package _global_
# The most accurate everyday size, for a GPU or patience.
defaults:
  - override /model: ssd

name: ssd_large

model:
  options:
    backbone: efficientnet_lite0.ra_in1k
    width: 96
    depth: 3
