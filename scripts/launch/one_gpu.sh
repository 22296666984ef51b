#!/usr/bin/env bash
# A reference recipe on one GPU. Gradients accumulate up to its global batch.
#   scripts/launch/one_gpu.sh mlperf_ssd300 /data/coco train.micro_batch_size=128
set -euo pipefail
experiment=${1:?usage: one_gpu.sh EXPERIMENT DATA_ROOT [key=value ...]}
data=${2:?give the data folder}

exec python "$(dirname "$0")/../../train.py" "+experiment=$experiment" "data.root=$data" device=cuda "${@:3}"
