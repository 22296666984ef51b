scenarios: [single_stream, offline]  # also multi_stream and server
modes: [performance, accuracy]
profile: quick  # or official: the durations and counts of MLPerf's rules
quick_seconds: 2  # the least duration of a quick run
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
precision: fp32  # as ssd.load runs a file; or bf16, fp16, or auto for the fastest that is native
runtime: auto  # auto follows each file
device: auto  # auto follows the run's device
threads: null  # null uses every core
streams: null  # batches in flight at once; null follows the scenario and the device
batch_size: null  # the largest batch; null follows the device
cache_dir: null  # where OpenVINO keeps compiled models
