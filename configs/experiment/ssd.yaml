# @package _global_
# The everyday recipe. Its settings are the defaults in train.yaml, which other experiments overlay.
defaults:
  - override /model: ssd

name: ssd
