defaults:
  - shared/hydra
  - data: default
  - adapter: null
  - _self_

weights: null  # a checkpoint or any exported file
shown: 120  # suspects on the page; suspects.json has them all
output_dir: null  # null makes a new folder under outputs/

runtime: auto  # auto follows the type of the file
device: auto
precision: fp32  # bf16, fp16, or auto for the fastest that is native to the device
threads: null  # null for these three follows the hardware
streams: null
batch_size: null
cache_dir: null  # where OpenVINO keeps compiled models
