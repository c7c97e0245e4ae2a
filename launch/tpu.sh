#!/usr/bin/env bash
# Installs this checkout on every worker of a Cloud TPU VM, and runs a kws-jax job on all of them.
#
#   launch/tpu.sh [--dry-run] --tpu=NAME [--create=OPTION...] [GCLOUD OPTION...] -- ARGUMENT...
#   launch/tpu.sh --tpu=mine --zone=us-east5-b -- \
#       train --config=darts_asr:paper --config.data.path=/mnt/babel --workdir=gs://bucket/babel
#
# The corpus must be at the same path on each worker. The job outlives this script, and logs to
# ~/kws_jax.log. uv installs Python on the workers, unless $TPU_PYTHON names a 3.13 or 3.14 there.
#
# A preempted Spot VM cannot be restarted. Each --create is one option of `gcloud compute tpus
# tpu-vm create`, such as --create=--spot. With any, a missing VM is created, and a preempted one is
# deleted and created again, so the same command resumes a run whose --workdir is in a bucket.
# This script has not been run on a TPU.

set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=launch/arguments.sh
source "$here/arguments.sh"
split_arguments "$@"

# Every gcloud command takes common_options. Only ssh and scp take ssh_options.
tpu="" create_options=() common_options=() ssh_options=()
common_flag='^--(zone|project|account|configuration|impersonate-service-account|billing-project)'
set -- ${options[@]+"${options[@]}"}
while (($#)); do
    if [[ $1 == --tpu=* ]]; then
        tpu=${1#*=}
    elif [[ $1 == --create=* ]]; then
        create_options+=("${1#*=}")
    elif [[ $1 =~ $common_flag= ]]; then
        common_options+=("$1")
    elif [[ $1 =~ $common_flag$ ]] && (($# > 1)); then
        common_options+=("$1=$2")
        shift
    else
        ssh_options+=("$1")
    fi
    shift
done
[[ $tpu ]] || fail "--tpu=NAME is needed"

run_gcloud() {
    run gcloud compute tpus tpu-vm "$@" ${common_options[@]+"${common_options[@]}"}
}

run_on_workers() {
    run_gcloud "$@" --worker=all ${ssh_options[@]+"${ssh_options[@]}"}
}

if [[ $dry_run ]]; then
    run_gcloud describe "$tpu" "--format=value(state)"
elif ! state=$(run_gcloud describe "$tpu" "--format=value(state)"); then
    ((${#create_options[@]})) || fail "gcloud cannot describe $tpu; if it is gone, give --create=OPTION"
    run_gcloud create "$tpu" "${create_options[@]}"
elif [[ $state == PREEMPTED || $state == TERMINATED ]]; then
    ((${#create_options[@]})) || fail "$tpu is $state and must be created again: give --create=OPTION"
    run_gcloud delete "$tpu" --quiet
    run_gcloud create "$tpu" "${create_options[@]}"
fi

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
run tar -czf "$scratch/kws_jax.tar.gz" -C "$here/.." --exclude=__pycache__ \
    kws_jax configs pyproject.toml README.md LICENSE
run_on_workers scp "$scratch/kws_jax.tar.gz" "$tpu:"

# The lock keeps a second launch from replacing the code of a job that is still running.
# The image's own python3 is too old for the package, so it only installs uv.
python=${TPU_PYTHON:-$(<"$here/../.python-version")}
run_on_workers ssh "$tpu" "--command=flock -n kws_jax.lock true || { echo A job is running. >&2; exit 1; }
rm -rf kws_jax.source kws_jax.venv && mkdir kws_jax.source &&
tar -xzf kws_jax.tar.gz -C kws_jax.source &&
python3 -m pip install --quiet --upgrade --target kws_jax.uv uv &&
kws_jax.uv/bin/uv venv --quiet --python $(quoted "$python") kws_jax.venv &&
kws_jax.uv/bin/uv pip install --quiet --python kws_jax.venv --reinstall-package kws-jax \
'./kws_jax.source[tpu,gcs]'"
run_on_workers ssh "$tpu" "--command=KWS_JAX_COORDINATOR=auto nohup flock -n kws_jax.lock \
kws_jax.venv/bin/kws-jax $(quoted "${job[@]}") >>kws_jax.log 2>&1 </dev/null &"
