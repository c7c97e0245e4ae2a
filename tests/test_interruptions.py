"""Whenever and however a run is stopped, the same command ends where it would have."""

import functools
import os
import re
import signal

import pytest
from conftest import write_beep_corpus
from processes import (
    KWS_JAX,
    RARELY,
    TWO_PROCESSES,
    assert_same_bits,
    finish,
    last_step,
    start,
    training,
    wait_until,
)

from kws_jax import cli
from kws_jax.errors import Stopped
from kws_jax.training.interruption import StopRequests
from kws_jax.training.loop import Loop
from kws_jax.training.metrics_log import read_metrics


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return functools.partial(training, write_beep_corpus(tmp_path_factory.mktemp("corpus")))


def is_saving(run):
    return any((run / "checkpoints").glob("*tmp*"))


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.cluster)])
def test_kills_at_random_moments_change_no_bit(job, tmp_path, rng, kills, capsys):
    steps, run, log = 30 * kills, tmp_path / "killed run", tmp_path / "log"
    assert cli.main(job(tmp_path / "straight", steps)) == 0
    cut_saves = 0
    for kill, step in enumerate(sorted(rng.choice(steps - 25, kills, replace=False) + 1)):
        process, before = start(KWS_JAX + job(run, steps), log), log.stat().st_size
        if kill % 5 == 4:  # While it starts: importing, reading, restoring or compiling.
            with pytest.raises(Exception, match="timed out"):
                process.wait(rng.uniform(0, 5))
        else:
            wait_until(lambda before=before: b"Compiling" in log.read_bytes()[before:])
            if kill == 0:
                assert cli.main(job(run, steps)) == 1
                assert "Another process is running" in capsys.readouterr().err
            wait_until(lambda k=kill, s=step: last_step(run) >= s and (k % 2 or is_saving(run)))
        process.kill()
        assert process.wait() == -signal.SIGKILL
        cut_saves += is_saving(run)
    assert cli.main(job(run, steps)) == 0 and cut_saves
    assert_same_bits(run, tmp_path / "straight", steps)
    losses = [[r.get("loss") for r in read_metrics(own)] for own in (run, tmp_path / "straight")]
    assert losses[0] == losses[1] and "cannot be read" not in log.read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_that_very_step(job, tmp_path, monkeypatch, capsys, number):
    validates, handler = Loop._validates, signal.getsignal(number)

    def signalling(loop, step):
        if step == 13:
            signal.raise_signal(number)
        return validates(loop, step)

    with monkeypatch.context() as patch:
        patch.setattr(Loop, "_validates", signalling)
        assert cli.main(job(tmp_path / "stopped", 60)) == 128 + number
    assert "step 13 saved" in capsys.readouterr().err and signal.getsignal(number) == handler
    for name in "stopped", "straight":
        assert cli.main(job(tmp_path / name, 60)) == 0
    assert "Training from step 13" in capsys.readouterr().err
    assert_same_bits(tmp_path / "stopped", tmp_path / "straight", 60)


def test_a_second_ctrl_c_does_not_wait():
    with StopRequests() as stop, pytest.raises(KeyboardInterrupt) as raised:
        for number in signal.SIGTERM, signal.SIGTERM, signal.SIGINT:
            signal.raise_signal(number)
        waited = stop.agreed()
        signal.raise_signal(signal.SIGINT)
    assert waited == signal.SIGTERM and not isinstance(raised.value, Stopped)


def test_a_signal_to_one_process_stops_both_at_one_step(job, tmp_path):
    run, log = tmp_path / "two words", tmp_path / "log"
    launcher = start(TWO_PROCESSES + job(run, 10**6, **RARELY), log)
    try:
        wait_until(lambda: last_step(run) > 5 or launcher.poll())
        with open(f"/proc/{launcher.pid}/task/{launcher.pid}/children") as children:  # noqa: PTH123
            os.kill(int(children.read().split()[-1]), signal.SIGTERM)
        assert launcher.wait(100) == 128 + signal.SIGTERM, log.read_text()
    finally:
        if launcher.poll() is None:
            os.killpg(launcher.pid, signal.SIGKILL)
    (step,) = re.findall(r"step (\d+) saved", log.read_text())
    assert "Traceback" not in log.read_text() and (run / "checkpoints" / step).is_dir()
    resumed = finish(TWO_PROCESSES + job(run, int(step) + 2, **RARELY))
    assert f"Training from step {step} " in resumed.stderr
    assert resumed.stdout.count("Results are in") == 1
