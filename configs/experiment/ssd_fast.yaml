# @package _global_
# The quickest everyday size, to train and to run: the default network on fewer pixels, for fewer epochs.
defaults:
  - override /model: ssd

name: ssd_fast

model:
  input_scale: 0.62

train:
  min_epochs: 8
  images_per_class: 1500
