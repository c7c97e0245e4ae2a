#!/usr/bin/env bash
# What slurm.sh and sweep.sh submit: job.sbatch PYTHON ARGUMENT...
set -uo pipefail
python=$1
shift

# A sweep lists SEED:LANGUAGE for each task of its array.
if [[ ${KWS_JAX_SWEEP-} ]]; then
    IFS=';' read -ra tasks <<<"$KWS_JAX_SWEEP"
    IFS=: read -r seed language <<<"${tasks[SLURM_ARRAY_TASK_ID]}"
    set -- "$@" "--config.seed=$seed" ${language:+"--config.data.languages=$language"} \
        "--workdir=$KWS_JAX_SWEEP_FOLDER/${language:+$language-}seed$seed"
fi

if ((${SLURM_NTASKS:-1} > 1)); then
    # This script runs on the first node, as does task 0. Jobs that share it get their own ports.
    host=$SLURMD_NODENAME
    ((SLURM_JOB_NUM_NODES > 1)) || host=127.0.0.1
    export KWS_JAX_COORDINATOR=$host:$((20000 + SLURM_JOB_ID % 10000))
fi

# One task of an array has the array's own ID as its SLURM_JOB_ID, and that ID names every task.
job_id=${SLURM_JOB_ID-}
if [[ ${SLURM_ARRAY_JOB_ID-} ]]; then
    job_id=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
fi

# Slurm sends USR1 before the time limit, and TERM to every task when it preempts or cancels.
is_requeuing=""
trap 'is_requeuing=1; scancel --signal=TERM "$job_id"' USR1
trap : TERM

# shellcheck disable=SC2016
srun bash -c '
    export KWS_JAX_PROCESSES=$SLURM_NTASKS KWS_JAX_PROCESS=$SLURM_PROCID
    # Tasks that share a node, and see all its GPUs, take one each.
    if ((SLURM_NTASKS > SLURM_JOB_NUM_NODES)) && [[ ${CUDA_VISIBLE_DEVICES-} == *,* ]]; then
        export JAX_LOCAL_DEVICE_IDS=$SLURM_LOCALID
    fi
    exec "$@"' task "$python" -m kws_jax "$@" &
step=$!
# A signal ends a wait, but not the step.
while kill -0 "$step" 2>/dev/null; do wait "$step"; done
wait "$step"
status=$?

if [[ $is_requeuing ]] && ((status != 0)); then
    scontrol requeue "$job_id"
fi
exit "$status"
