scenarios: [single_stream, offline]  # also multi_stream and server
modes: [performance, accuracy]
profile: quick  # or official: the durations and counts of MLPerf's rules
quick_seconds: 2  # the least duration of a quick run
scope: mlperf  # or end_to_end, which also times decoding and resizing
latency_bound_ms: 100  # Server's bound on p99
precision: auto  # auto is the fastest that is native; or fp32, bf16, fp16
threads: null  # null uses every core
