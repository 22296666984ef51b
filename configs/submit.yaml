defaults:
  - shared/hydra
  - data: default
  - adapter: null
  - _self_

weights: null  # (required) an export, or another tool's ONNX or OpenVINO file
mlcommons: null  # (required) a checkout of github.com/mlcommons/inference, whose scripts are run
submitter: null  # (required) your organisation, in letters, digits, dots, dashes and underscores
output_dir: null  # null makes a new folder under outputs/; the same command with the same folder carries on

round: v6.1
task: yolo-95  # the round's benchmark that this is a result for
division: auto  # open, or closed for the official model and data; auto is closed if they are
model_name: null  # in the open division; null is the file's name
system_name: null  # null is made from the CPU and the runtime
system: {}  # fields of the system description, such as system.cooling=air; what can be detected is filled in
scenarios: [single_stream, multi_stream, offline]
tests: [TEST01, TEST04]  # each repeats every scenario's 10 minutes; the open division requires none
profile: official  # quick rehearses it all in short runs, which the checker then rejects
quick_seconds: 5
latency_bound_ms: 100  # Server's bound on p99
user_conf: null  # a file of LoadGen's own settings, such as fixed rates

runtime: auto  # auto follows the file
device: auto
precision: auto  # auto is the fastest that is native; or fp32, bf16, fp16
threads: null  # CPU threads in all; null uses every core
streams: null  # batches in flight at once; null follows the scenario and the device
batch_size: null  # the largest batch; null follows the device
cache_dir: null  # where OpenVINO keeps compiled models
