scenarios: [single_stream, offline]  # also multi_stream and server
modes: [performance, accuracy]
profile: quick  # or official: the durations and counts of MLPerf's rules
quick_seconds: 2  # the least duration of a quick run
scope: mlperf  # or end_to_end, which also times decoding and resizing
latency_bound_ms: 100  # Server's bound on p99
precision: fp32  # as ssd.load runs a file; or bf16, fp16, or auto for the fastest that is native
runtime: auto  # auto follows each file
device: auto  # auto follows the run's device
threads: null  # null uses every core
streams: null  # batches in flight at once; null follows the scenario and the device
batch_size: null  # the largest batch; null follows the device
cache_dir: null  # where OpenVINO keeps compiled models
