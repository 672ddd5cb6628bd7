#!/bin/bash
# From this folder: sbatch train.sbatch
# Two nodes train, and the third waits to take over from one that fails.
#SBATCH --nodes=3
#SBATCH --gpus-per-node=1
#SBATCH --ntasks-per-node=1
#SBATCH --time=1:00:00
# Slurm is to keep the job when a node is lost.
#SBATCH --no-kill
# With no spare left, the job starts again from its checkpoint, and keeps its output.
#SBATCH --requeue
#SBATCH --open-mode=append
# Time to save before the limit.
#SBATCH --signal=USR1@120

export PYTHONUNBUFFERED=1
# Where the site has no server, this keeps other users away from the job's own.
export CLUSTERD_JOB_SECRET=$(head -c 24 /dev/urandom | base64)

srun --no-kill --kill-on-bad-exit=0 --wait=0 \
  clusterd launch --spares 1 train.py --checkpoints "checkpoints-$SLURM_JOB_ID" "$@"
