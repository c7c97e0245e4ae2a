"""Runs of the real command, in processes of their own."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
from conftest import TINY
from orbax.checkpoint import v1 as ocp

from kws_jax.training.metrics_log import read_metrics

ROOT = Path(__file__).parents[1]
KWS_JAX = [sys.executable, "-m", "kws_jax"]
TWO_PROCESSES = [sys.executable, str(ROOT / "launch/local.py"), "--"]
# Quick to compile, with dropout and alpha still there to be got wrong.
SMALLEST = TINY | {
    "model.candidates": "conv_3x3,skip",
    "model.stem_strides": ((3, 4),),
    "search.mode": "joint",
    "augment.speed_percent": 0,
    "augment.frequency_masks": 0,
}
RARELY = {"train.checkpoint_every": 10**6, "train.validate_every": 10**6}


def flags(config, settings):
    return [f"--config={config}", *(f"--config.{key}={value}" for key, value in settings.items())]


def training(corpus, run, steps, **more):
    """The arguments of a run that takes milliseconds for each step."""
    often = {"train.log_every": 2, "train.checkpoint_every": 10, "train.validate_every": 20}
    length = {"train.epochs": steps, "train.max_steps": steps, "data.path": corpus}
    return ["train", f"--workdir={run}", *flags("darts_asr", SMALLEST | often | length | more)]


def environment(**more):
    return os.environ | {
        "JAX_PLATFORMS": "cpu",
        # Simulated devices wait for each other in one pool of threads, and a small one deadlocks.
        "PJRT_NPROC": "32" if "JAX_NUM_CPU_DEVICES" in more else "2",
        "JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        **more,
    }


def start(command, log, **more):
    with log.open("a") as output:
        return subprocess.Popen(
            command, env=environment(**more), stdout=output, stderr=output, start_new_session=True
        )


def finish(command, **more):
    done = subprocess.run(command, env=environment(**more), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(holds, seconds=300):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def last_step(run):
    return max((row["step"] for row in read_metrics(run)), default=0)


def assert_same_bits(run, other, step):
    stored = (ocp.load_checkpointables(own / "checkpoints" / str(step)) for own in (run, other))
    jax.tree.map(np.testing.assert_array_equal, *stored)
