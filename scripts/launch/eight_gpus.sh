#!/usr/bin/env bash
# Five seeds of a reference recipe on one machine, judged against the published result.
#   scripts/launch/eight_gpus.sh mlperf_ssd300 /data/coco train.micro_batch_size=128
#   scripts/launch/eight_gpus.sh mlperf_retinanet /data/open-images train.micro_batch_size=32 precision=fp16
set -euo pipefail
experiment=${1:?usage: eight_gpus.sh EXPERIMENT DATA_ROOT [key=value ...]}
data=${2:?give the data folder}

exec torchrun --standalone --nproc-per-node="${GPUS:-8}" "$(dirname "$0")/../reproduce.py" \
    "+experiment=$experiment" "data.root=$data" "${@:3}"
