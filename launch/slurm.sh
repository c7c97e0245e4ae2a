#!/usr/bin/env bash
# Submits a kws-jax job that saves and requeues itself when it is preempted or runs out of time.
#
#   launch/slurm.sh [--dry-run] [SBATCH OPTION...] -- ARGUMENT...
#   launch/slurm.sh --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --time=4:00:00 -- \
#       train --config=darts_asr:paper --config.data.path=/data/babel --workdir=runs/babel
#
# Ask for one task for each GPU, or one for each node. $PYTHON names the interpreter.

set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=launch/arguments.sh
source "$here/arguments.sh"
split_arguments "$@"

run sbatch --job-name=kws-jax --requeue --open-mode=append --signal=B:USR1@180 \
    ${options[@]+"${options[@]}"} "$here/job.sbatch" "${PYTHON:-python3}" "${job[@]}"
