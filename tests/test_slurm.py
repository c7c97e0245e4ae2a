"""launch/slurm.sh and sweep.sh on a real Slurm of one machine, from slurm-wlm and munge."""

import os
import re
import socket
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import read_json, write_beep_corpus
from processes import RARELY, ROOT, finish, free_port, last_step, start, training, wait_until

pytestmark = pytest.mark.cluster

SETTINGS = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller}
SlurmdPort={node}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,bf_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


@pytest.fixture(scope="module")
def slurm(only_loopback):
    """Runs a command against the cluster, and returns what it prints."""
    with tempfile.TemporaryDirectory() as name:  # A socket's path must be short.
        folder, host = Path(name), socket.gethostname().partition(".")[0]
        ports = {"controller": free_port(), "node": free_port()}
        (folder / "slurm.conf").write_text(SETTINGS.format(folder=folder, host=host, **ports))
        (folder / "spool").mkdir()
        (folder / "munge.key").write_bytes(os.urandom(128))
        own = {"SLURM_CONF": f"{folder}/slurm.conf", "PYTHON": sys.executable}
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munged = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files]
        daemons = [start(munged, folder / "log")]

        def run(*command):
            return finish(command, **own).stdout.strip()

        try:
            wait_until((folder / "munge.socket").exists, 10)
            daemons += [start([d, "-D"], folder / "log", **own) for d in ("slurmctld", "slurmd")]
            wait_until(lambda: run("sinfo", "-h", "-p", "usual", "-o", "%t") == "idle", 60)
            yield run
            run("scancel", "--me")
            wait_until(lambda: not run("squeue", "-h"), 60)
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()
            print((folder / "log").read_text())


@pytest.mark.parametrize("cause", ["preemption", "time limit"])
def test_two_tasks_save_are_requeued_and_go_on(slurm, tmp_path, cause):
    corpus, run, log = (
        write_beep_corpus(tmp_path / "it's speech"),
        tmp_path / "a run",
        tmp_path / "log",
    )
    options = "--parsable", "--ntasks=2", f"--output={log}"
    job = slurm(ROOT / "launch/slurm.sh", *options, "--", *training(corpus, run, 10**6, **RARELY))
    wait_until(lambda: last_step(run) > 5 or (log.exists() and "rror" in log.read_text()))
    assert "2 x cpu of 2 processes" in log.read_text()
    if cause == "preemption":
        slurm("sbatch", "--partition=urgent", "--ntasks=2", "--output=/dev/null", "--wrap=true")
    else:  # The warning that --signal asks for.
        slurm("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: "saved" in log.read_text(), 60)
    (step,) = re.findall(r"step (\d+) saved", log.read_text())
    wait_until(lambda: f"Training from step {step} " in log.read_text())
    wait_until(lambda: last_step(run) > int(step) + 5)
    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    slurm("scancel", job)
    wait_until(lambda: not slurm("squeue", "-h"), 60)  # A cancelled job saves, and stays gone.
    assert log.read_text().count(" saved") == 2 and "Traceback" not in log.read_text()


def test_a_sweep_finishes_each_run(slurm, tmp_path):
    for language in "de", "nl":
        write_beep_corpus(tmp_path / "speech" / language)
    options = f"--workdir={tmp_path}/my runs", "--seeds=4", "--languages=de,nl", "--wait"
    train, _, *settings = training(tmp_path / "speech", "", 4)
    slurm(ROOT / "launch/sweep.sh", *options, f"--output={tmp_path}/%a.log", "--", train, *settings)
    for language in "de", "nl":
        run = tmp_path / "my runs" / f"{language}-seed4"
        assert read_json(run / "results.json")["data"]["languages"] == [language]
        assert read_json(run / "config.json")["seed"] == 4


def test_a_time_limit_requeues_only_that_task_of_a_sweep(slurm, tmp_path):
    train, _, *settings = training(write_beep_corpus(tmp_path / "speech"), "", 10**6, **RARELY)
    options = f"--workdir={tmp_path}", "--seeds=0,1", "--parsable", f"--output={tmp_path}/%a.log"
    array_id = slurm(ROOT / "launch/sweep.sh", *options, "--", train, *settings)
    wait_until(lambda: all(last_step(tmp_path / f"seed{seed}") > 5 for seed in (0, 1)))

    def show_task(index):
        return slurm("scontrol", "show", "job", f"{array_id}_{index}")

    assert show_task(1).startswith(f"JobId={array_id} ")  # The ID that also names the array.
    slurm("scancel", "--batch", "--signal=USR1", f"{array_id}_1")
    wait_until(lambda: " saved" in (tmp_path / "1.log").read_text(), 60)
    (step,) = re.findall(r"step (\d+) saved", (tmp_path / "1.log").read_text())
    wait_until(lambda: f"Training from step {step} " in (tmp_path / "1.log").read_text())
    assert "Restarts=1" in show_task(1)
    assert "Restarts=0" in show_task(0) and "JobState=RUNNING" in show_task(0)
    assert " saved" not in (tmp_path / "0.log").read_text()
    slurm("scancel", array_id)
    wait_until(lambda: not slurm("squeue", "-h"), 60)
