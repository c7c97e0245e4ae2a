# shellcheck shell=bash
# What the launchers share. Each takes [--dry-run] OPTION... -- ARGUMENT...

fail() {
    echo "error: $1 (see $0 --help)" >&2
    exit 2
}

# Sets dry_run, options and job.
split_arguments() {
    dry_run="" options=()
    while (($#)) && [[ $1 != -- ]]; do
        case $1 in
        --dry-run) dry_run=1 ;;
        -h | --help) sed -n '2,/^$/s/^# \{0,1\}//p' "$0" && exit ;;
        *) options+=("$1") ;;
        esac
        shift
    done
    (($# > 1)) || fail "give the arguments of kws-jax after --"
    shift
    # shellcheck disable=SC2034
    job=("$@")
}

# As one line that a shell reads back as the same words.
quoted() {
    printf '%q ' "$@"
}

run() {
    if [[ $dry_run ]]; then
        quoted "$@" && echo
    else
        "$@"
    fi
}
