defaults:
  - shared/hydra
  - data: default
  - model: null
  - adapter: null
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
server_qps: null  # a fixed rate for Server; null searches for the highest
offline_qps: null  # the rate that Offline expects; null measures it
seeds:  # LoadGen's; these are MLPerf Inference v6.1's
  qsl: 2085463073848966840
  sample_index: 2747215439041700203
  schedule: 16159082839903944936
user_conf: null  # a file of LoadGen's own settings, which win over all of these
user_conf_model: ssd  # the model's name in that file
profile_layers: false  # also give each layer's time, precision and kernel

runtime: auto  # torch, openvino or onnxruntime; auto follows the file, and a checkpoint is converted
device: auto  # torch: cpu, cuda:N. openvino: CPU, GPU, NPU, AUTO. onnxruntime: a provider, such as cuda
precision: auto  # auto is the fastest that is native; or fp32, bf16, fp16, int8
threads: null  # CPU threads in all; null uses every core
streams: null  # batches in flight at once; null follows the scenario and the device
batch_size: null  # the largest batch; null follows the device
cache_dir: null  # where OpenVINO keeps compiled models
