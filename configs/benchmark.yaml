defaults:
  - shared/hydra
  - data: default
  - model: null
  - _self_

weights: null  # a checkpoint or an export; without it, model=NAME runs with untrained weights
untrained_classes: 80  # how many classes model=NAME gets
output_dir: null  # null makes a new folder under outputs/

scenarios: [single_stream, multi_stream, server, offline]
modes: [performance, accuracy]
profile: quick  # or official: the durations and counts of MLPerf's rules
quick_seconds: 5  # the least duration of a quick run
scope: mlperf  # or end_to_end, which also times decoding and resizing
latency_bound_ms: 100  # Server's bound on p99

runtime: auto  # torch, openvino or onnxruntime; auto follows the file, and a checkpoint is converted
device: auto  # torch: cpu, cuda:N. openvino: CPU, GPU, NPU, AUTO. onnxruntime: a provider, such as cuda
precision: auto  # auto is the fastest that is native; or fp32, bf16, fp16, int8
threads: null  # CPU threads in all; null uses every core
streams: null  # batches in flight at once; null follows the scenario and the device
batch_size: null  # the largest batch; null follows the device
cache_dir: null  # where OpenVINO keeps compiled models
