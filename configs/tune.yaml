defaults:
  - shared/hydra
  - data: default
  - adapter: null
  - _self_

weights: null  # a checkpoint, which is converted for each runtime, or one export
output_dir: null  # null makes a new folder under outputs/

goal: throughput  # or latency
min_ap_ratio: 0.99  # the accuracy floor, as a share of the AP of `weights` in fp32
max_latency_ms: null  # a bound on a batch's p99 latency, at full load
minutes: 5  # no conversion or trial is started after this
trial_seconds: 2
score_images: 500  # AP is measured on at most this many, spread over the split
runtimes: [openvino, onnxruntime, torch]
device: auto  # runtimes that have no such device are left out
threads: null  # the most CPU threads to use; null allows every core
