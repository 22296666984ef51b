#!/usr/bin/env bash
# One run on any number of nodes, which outlasts pre-emption and the time limit. Submit from the repository's root:
#   sbatch --nodes=4 scripts/launch/slurm.sbatch mlperf_retinanet /data/open-images train.micro_batch_size=8
#SBATCH --job-name=ssd
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
set -euo pipefail
experiment=${1:?usage: sbatch slurm.sbatch EXPERIMENT DATA_ROOT [key=value ...]}
data=${2:?give the data folder}

# Five minutes before the limit, go back in the queue. Slurm then sends SIGTERM, on which the trainer saves.
trap 'scontrol requeue "$SLURM_JOB_ID"; wait' USR1

# A requeued job keeps its id, so the same command finds its folder and carries on.
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" torchrun \
    --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node="$SLURM_GPUS_ON_NODE" \
    --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" --rdzv-endpoint="$first_node:29500" \
    train.py "+experiment=$experiment" "data.root=$data" "output_dir=outputs/slurm-$SLURM_JOB_ID" "${@:3}" &
wait $!
