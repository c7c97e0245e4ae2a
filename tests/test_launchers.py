"""The launchers, with programs that only record their arguments in place of the clusters'."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from processes import ROOT

JOB = ["train", "--config.data.path=my words/it's $HOME; `id` *", "--config.model.pool=(1, 2)"]
LAUNCHERS = {
    "local.py": [],
    "slurm.sh": ["--comment=two words"],
    "sweep.sh": ["--workdir=my runs"],
    "tpu.sh": ["--tpu=mine", "--zone=us-east5-b"],
}


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def launch(tmp_path):
    def launch(name, *arguments, **programs):
        for program, body in programs.items():
            write_script(tmp_path / program, body)
        own = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHON": str(tmp_path / "recorder")}
        command = [ROOT / "launch" / name, *arguments]
        return subprocess.run(command, env=os.environ | own, cwd=tmp_path, capture_output=True)

    return launch


RECORDER = f"{sys.executable} -c 'import json, sys; print(json.dumps(sys.argv[1:]))' \"$@\""


def recorded(output):
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize("name", ["local.py", "slurm.sh", "sweep.sh"])
def test_a_dry_run_prints_commands_that_a_shell_reads_back(launch, name, tmp_path):
    done = launch(name, "--dry-run", *LAUNCHERS[name], "--", *JOB, sbatch="touch submitted")
    lines = [shlex.split(line) for line in done.stdout.decode().splitlines()]
    assert lines and all(words[-len(JOB) :] == JOB for words in lines)
    assert done.returncode == 0 and not (tmp_path / "submitted").exists()


@pytest.mark.parametrize("name", LAUNCHERS)
def test_a_launcher_asks_for_a_job_and_has_help(launch, name):
    refused = launch(name, *LAUNCHERS[name])
    assert refused.returncode == 2 and b"error:" in refused.stderr
    assert b"--dry-run" in launch(name, "--help").stdout


def test_a_sweep_gives_each_seed_and_language_a_folder(launch):
    sbatch = """[[ $* == *--array=0-3%2* ]] || exit 1
        while [[ $1 == --* ]]; do shift; done
        for task in 0 1 2 3; do SLURM_ARRAY_TASK_ID=$task "$@"; done"""
    options = "--workdir=my runs", "--seeds=3,5", "--languages=de,low german", "--at-once=2"
    done = launch("sweep.sh", *options, "--", *JOB, sbatch=sbatch, srun='"$@"', recorder=RECORDER)
    assert recorded(done.stdout) == [
        [
            *("-m", "kws_jax", *JOB),
            *(f"--config.seed={seed}", f"--config.data.languages={language}"),
            f"--workdir=my runs/{language}-seed{seed}",
        ]
        for language in ("de", "low german")
        for seed in (3, 5)
    ]


@pytest.mark.parametrize(
    ("launcher", "variables", "expected_id"),
    [
        ("slurm.sh", "SLURM_JOB_ID=40", "40"),
        ("sweep.sh", "SLURM_JOB_ID=40 SLURM_ARRAY_JOB_ID=40 SLURM_ARRAY_TASK_ID=2", "40_2"),
        ("sweep.sh", "SLURM_JOB_ID=41 SLURM_ARRAY_JOB_ID=40 SLURM_ARRAY_TASK_ID=0", "40_0"),
    ],
)
def test_a_time_limit_stops_and_requeues_only_its_task(launch, launcher, variables, expected_id):
    process = launch(
        launcher,
        *LAUNCHERS[launcher],
        "--",
        *JOB,
        sbatch=f'while [[ $1 == --* ]]; do shift; done; {variables} "$@"',
        # Sends the time limit's warning to the batch script, and exits once it is cancelled.
        srun="kill -USR1 $PPID; for _ in {1..500}; do [ -e stop ] && exit 143; sleep 0.02; done",
        scancel='echo scancel "$@"; touch stop',
        scontrol='echo scontrol "$@"',
    )
    assert process.stdout.decode().splitlines() == [
        f"scancel --signal=TERM {expected_id}",
        f"scontrol requeue {expected_id}",
    ]


@pytest.fixture
def launch_tpu(launch, tmp_path):
    """Returns (the process, each gcloud call's arguments). A `state` of "" is a missing VM."""

    def launch_with_state(state, *options):
        gcloud = f"{RECORDER} >>calls; [[ $4 != describe ]] || {{ echo {state} | grep .; }}"
        process = launch("tpu.sh", *LAUNCHERS["tpu.sh"], *options, "--", *JOB, gcloud=gcloud)
        return process, [call[3:] for call in recorded((tmp_path / "calls").read_text())]

    return launch_with_state


def test_a_tpu_worker_gets_the_job_whole(launch, launch_tpu, tmp_path):
    dry = launch("tpu.sh", "--dry-run", *LAUNCHERS["tpu.sh"], "--", *JOB, gcloud="touch called")
    assert dry.stdout.count(b"gcloud compute") == 4 and not (tmp_path / "called").exists()
    _, (describe, *calls) = launch_tpu("READY", "--internal-ip", "--project", "ours")
    common = ["--zone=us-east5-b", "--project=ours"]
    assert describe == ["describe", "mine", "--format=value(state)", *common]
    assert [call[0] for call in calls] == ["scp", "ssh", "ssh"]
    assert all(call[-4:] == ["--worker=all", "--internal-ip", *common] for call in calls)
    write_script(tmp_path / "kws_jax.venv/bin/kws-jax", f'{RECORDER} "$KWS_JAX_COORDINATOR"')
    on_worker = calls[-1][2].removeprefix("--command=")
    subprocess.run(["bash", "-c", f"{on_worker} wait"], cwd=tmp_path, check=True)
    assert recorded((tmp_path / "kws_jax.log").read_text()) == [[*JOB, "auto"]]


@pytest.mark.parametrize("tpu_python", ["", "/opt/my python/python3"])
def test_a_tpu_worker_needs_only_the_system_python(launch_tpu, tmp_path, monkeypatch, tpu_python):
    monkeypatch.setenv("TPU_PYTHON", tpu_python)
    _, (_, _, install, _) = launch_tpu("READY")
    worker = tmp_path / "worker"
    write_script(worker / "bin/python3", RECORDER)
    write_script(worker / "kws_jax.uv/bin/uv", RECORDER)
    for program in "flock", "rm", "mkdir", "tar":
        write_script(worker / "bin" / program, "")
    command = ["/bin/bash", "-c", install[2].removeprefix("--command=")]
    output = subprocess.check_output(command, cwd=worker, env={"PATH": str(worker / "bin")})
    install_uv, create_venv, install_package = recorded(output)
    assert install_uv[-3:] == ["--target", "kws_jax.uv", "uv"]
    expected_python = tpu_python or (ROOT / ".python-version").read_text().strip()
    assert create_venv[-3:] == ["--python", expected_python, "kws_jax.venv"]
    assert install_package[-1] == "./kws_jax.source[tpu,gcs]"


@pytest.mark.parametrize(
    ("state", "expected"), [("PREEMPTED", ["delete", "create"]), ("", ["create"]), ("READY", [])]
)
def test_only_a_preempted_or_missing_tpu_is_created(launch_tpu, state, expected):
    process, calls = launch_tpu(state, "--create=--spot", "--create=--description=it's mine")
    assert process.returncode == 0
    assert [call[0] for call in calls] == ["describe", *expected, "scp", "ssh", "ssh"]
    create = ["create", "mine", "--spot", "--description=it's mine", "--zone=us-east5-b"]
    assert (create in calls) == bool(expected)


@pytest.mark.parametrize("state", ["PREEMPTED", ""])
def test_a_tpu_is_never_deleted_or_created_without_create_options(launch_tpu, state):
    process, calls = launch_tpu(state)
    assert process.returncode == 2 and [call[0] for call in calls] == ["describe"]
    assert process.stderr.count(b"\n") == 1 and b"--create=OPTION" in process.stderr
