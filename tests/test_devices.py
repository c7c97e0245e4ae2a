"""One device equals four, and two processes. JAX fixes these as it starts, so each runs apart."""

import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from conftest import beeps, read_json, write_beep_corpus, write_words
from flax.traverse_util import flatten_dict
from layout_writers import sound
from processes import ROOT, SMALLEST, environment, finish, flags, free_port

import kws_jax
from kws_jax import cli, hosts
from kws_jax.errors import UserError
from kws_jax.storage import read_rows
from kws_jax.training.loop import Loop
from kws_jax.training.metrics_log import read_metrics

STEPS = 4
COMMON = {
    # Adam, Muon and clipping each normalize the gradient, which would hide an error in its scale.
    "train.optimizer": "sgd",
    "train.clip_norm": None,
    "train.weight_decay": 0.0,  # The update is then the gradient's alone.
    "train.max_steps": STEPS,
    "train.log_every": 1,
}
SEARCH = {key: value for key, value in SMALLEST.items() if key != "train.learning_rate"}
SEARCH |= {"train.batch_size": 5, "search.retrain": False}
KEYWORDS = {
    "model.tau": 1,
    "data.window_seconds": 0.4,
    "train.batch_size": 8,
    # BC-ResNet amplifies a rounding difference about tenfold in each further step.
    "train.max_steps": 1,
    # A masked span is one value many times over, so it crosses ReLU's kink all at once.
    "augment.frequency_masks": 0,
    "augment.time_masks": 0,
}
JOBS = {
    "joint": SEARCH | {"augment.speed_percent": 10, "augment.frequency_masks": 2},
    "first_order": SEARCH | {"search.mode": "first_order", "train.micro_batch_size": 2},
    "second_order": SEARCH | {"search.mode": "second_order", "train.rematerialise": True},
    "keywords": KEYWORDS,
}
# Where rounding moves an activation across ReLU's kink, BC-ResNet's update differs by up to 1%.
UPDATE_TOLERANCES = dict.fromkeys(JOBS, 0.01) | {"keywords": 0.05}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpora")
    # Digital silence would sit exactly on ReLU's kink, where rounding picks the gradient.
    speech = write_beep_corpus(folder / "speech", train=14, noise=0.01)
    for name in "train3.wav", "test6.wav":
        sound(speech / name, np.append(beeps("ab"), np.nan), subtype="FLOAT")
    words = write_words(folder / "words", ["ab", "ba"])
    return {
        name: flags("bcresnet_kws", COMMON | overrides | {"data.path": words})
        if name == "keywords"
        else flags("darts_asr", COMMON | overrides | {"data.path": speech})
        for name, overrides in JOBS.items()
    }


@pytest.fixture(scope="module")
def single_device_runs(jobs, tmp_path_factory):
    """(the directory for every run, each job's variables before its first step)."""
    directory, initial_variables = tmp_path_factory.mktemp("runs"), []
    run_loop = Loop.run

    def record_and_run(loop, state, *arguments):
        initial_variables.append(jax.tree.map(np.array, state.variables))
        run_loop(loop, state, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Loop, "run", record_and_run)
        for name, job_flags in jobs.items():
            assert cli.main(["train", f"--workdir={directory / 'one' / name}", *job_flags]) == 0
    return directory, dict(zip(jobs, initial_variables, strict=True))


@pytest.fixture(scope="module")
def runs(jobs, single_device_runs):
    directory, _ = single_device_runs

    def make_command(name):
        return [sys.executable, ROOT / "tests/run_jobs.py", directory / name, json.dumps(jobs)]

    assert "on 4 x cpu" in finish(make_command("devices"), JAX_NUM_CPU_DEVICES="4").stderr
    cluster = {"KWS_JAX_COORDINATOR": f"127.0.0.1:{free_port()}", "KWS_JAX_PROCESSES": "2"}
    command, processes = make_command("processes"), []
    for index in "01":
        env = environment(**cluster, KWS_JAX_PROCESS=index)
        output_path, log_path = directory / f"{index}.out", directory / f"{index}.log"
        with output_path.open("w") as output, log_path.open("w") as log:
            processes.append(subprocess.Popen(command, env=env, stdout=output, stderr=log))
    exit_codes = [process.wait(1200) for process in processes]
    assert exit_codes == [0, 0], (directory / "0.log").read_text()
    return directory


def compute_update_errors(before, expected, actual):
    """Returns, for each array, the L2 error of its update relative to the expected update.

    A bias before BatchNorm has no gradient, and its update is only rounding. So an update counts
    as at least a hundredth of its whole collection's.
    """
    errors = {}
    for collection in before:
        start, expected_end, actual_end = (
            flatten_dict(variables[collection], sep="/") for variables in (before, expected, actual)
        )
        norms = {path: np.linalg.norm(expected_end[path] - start[path]) for path in start}
        min_norm = 0.01 * np.linalg.norm(list(norms.values()))
        assert min_norm > 0, f"{collection} did not change"
        for path, norm in norms.items():
            difference = np.linalg.norm(actual_end[path] - expected_end[path])
            errors[f"{collection}/{path}"] = difference / max(norm, min_norm)
    return errors


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("several", ["devices", "processes"])
def test_parameter_updates_match_one_device(runs, single_device_runs, several, job):
    before = single_device_runs[1][job]
    expected, actual = (kws_jax.load(runs / name / job) for name in ("one", several))
    assert expected.step == actual.step == (COMMON | JOBS[job])["train.max_steps"]
    errors = compute_update_errors(before, *jax.device_get((expected.variables, actual.variables)))
    tolerance = UPDATE_TOLERANCES[job]
    assert {path: error for path, error in errors.items() if not error < tolerance} == {}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("several", ["devices", "processes"])
def test_metrics_and_predictions_match_one_device(runs, several, job):
    pair = runs / "one" / job, runs / several / job
    for one, other in zip(*map(read_metrics, pair), strict=True):
        untimed = {key: value for key, value in one.items() if "second" not in key}
        if one["step"] > 1:  # Once rounding has parted the weights, a gradient jumps at kinks.
            untimed.pop("gradient_norm", None)
        assert {key: other[key] for key in untimed} == pytest.approx(untimed, rel=1e-3)
    for name in "predictions.jsonl", "skipped.jsonl":
        assert read_rows(pair[0] / name) == read_rows(pair[1] / name)
    assert len(list((pair[1] / "tensorboard").iterdir())) == 1


def test_each_process_reads_its_own_share_and_only_the_first_talks(runs):
    heard = [json.loads((runs / f"{i}.out").read_text().splitlines()[-1]) for i in "01"]
    # Each of the three searches checks it, and scores it twice: mixed and derived.
    assert sum(own.count("test1.wav") for own in heard) == 3 * 3 and all(heard)
    assert "2 x cpu of 2 processes" in (runs / "0.log").read_text()
    assert "Test, at step" not in (runs / "1.log").read_text()


@pytest.mark.parametrize("several", ["devices", "processes"])
def test_a_zipped_run_resumes_on_another_number_of_devices(runs, jobs, several, tmp_path):
    ends = []
    for name in "one", several:
        archive = shutil.make_archive(tmp_path / name, "zip", runs / name / "joint")
        shutil.unpack_archive(archive, run := tmp_path / f"{name} moved")
        longer = f"--config.train.max_steps={STEPS + 2}"
        assert cli.main(["train", f"--workdir={run}", *jobs["joint"], longer]) == 0
        ends.append(read_json(run / "results.json"))
    assert ends[1]["steps"] == STEPS + 2
    assert ends[1]["test"]["loss"] == pytest.approx(ends[0]["test"]["loss"], rel=1e-3)


def test_a_cluster_is_looked_for_only_on_request(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **given: calls.append(given))
    for name, value in {"SLURM_JOB_ID": "1", "SLURM_NTASKS": "2", "TPU_WORKER_ID": "0"}.items():
        monkeypatch.setenv(name, value)
    hosts.join()
    assert not calls
    monkeypatch.setenv("KWS_JAX_COORDINATOR", "127.0.0.1:1")
    with pytest.raises(UserError, match="KWS_JAX_PROCESSES"):
        hosts.join()
    monkeypatch.setenv("KWS_JAX_COORDINATOR", "auto")
    hosts.join()
    assert [given.get("cluster_detection_method") for given in calls] == [None]


def test_a_step_sends_little_but_its_gradients(jobs):
    script = """if True:
        import json, sys
        from benchmarks.communication import measure
        from kws_jax.config_file import read_config
        changes = dict(flag.removeprefix("--config.").split("=", 1) for flag in sys.argv[2:])
        print(json.dumps(measure(read_config("darts_asr", changes))))"""
    command = [sys.executable, "-c", script, *jobs["joint"]]
    found = json.loads(finish(command, JAX_NUM_CPU_DEVICES="4", PYTHONPATH=str(ROOT)).stdout)
    assert (found["others"], found["in_loops"]) == ([], 0)
    assert 1 <= found["reduced_bytes"] / found["parameter_bytes"] < 1.1
