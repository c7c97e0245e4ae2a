#!/usr/bin/env bash
# Submits a run for each seed and language, as a Slurm job array. Each requeues as in slurm.sh.
#
#   launch/sweep.sh [--dry-run] --workdir=DIR [--seeds=0,1,2] [--languages=L,L] \
#       [--at-once=N] [SBATCH OPTION...] -- train ARGUMENT...
#
# The runs are DIR/LANGUAGE-seedN.

set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=launch/arguments.sh
source "$here/arguments.sh"
split_arguments "$@"

seeds=0,1,2 languages="" folder="" at_once="" others=()
for option in ${options[@]+"${options[@]}"}; do
    case $option in
    --seeds=*) seeds=${option#*=} ;;
    --languages=*) languages=${option#*=} ;;
    --workdir=*) folder=${option#*=} ;;
    --at-once=*) at_once=%${option#*=} ;;
    *) others+=("$option") ;;
    esac
done
[[ $folder ]] || fail "--workdir=DIR is needed"
[[ $seeds =~ ^[0-9]+(,[0-9]+)*$ ]] || fail "--seeds must be like 0,1,2"
[[ $languages != *\;* ]] || fail "--languages must be like de,nl"

IFS=, read -ra names <<<"${languages:-,}"
tasks=()
for language in "${names[@]}"; do
    for seed in ${seeds//,/ }; do tasks+=("$seed:$language"); done
done

run env "KWS_JAX_SWEEP=$(IFS=';' && echo "${tasks[*]}")" "KWS_JAX_SWEEP_FOLDER=$folder" \
    "$here/slurm.sh" "--array=0-$((${#tasks[@]} - 1))$at_once" ${others[@]+"${others[@]}"} -- "${job[@]}"
