"""Runs in an emulated bucket, and on a disk that fills."""

import json
import subprocess
from urllib.request import Request, urlopen

import pytest
from conftest import read_json, write_beep_corpus
from processes import KWS_JAX, TWO_PROCESSES, environment, finish, free_port, training

from kws_jax import cli

pytestmark = pytest.mark.cluster


@pytest.fixture
def emulated(only_loopback, monkeypatch):
    """The environment that sends each of Google's clients to an emulator, with no credentials."""
    from gcp_storage_emulator.handlers import objects
    from gcp_storage_emulator.server import create_server

    def with_generation(request, response, storage, download=objects.download):
        """As from the real service. TensorStore needs it when a save commits in several parts."""
        download(request, response, storage)
        if response.status < 300:
            found = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
            response["x-goog-generation"] = found["generation"]

    monkeypatch.setattr(objects, "download", with_generation)
    # TensorStore opens many connections at once.
    monkeypatch.setattr("socketserver.TCPServer.request_queue_size", 1024)
    server = create_server("127.0.0.1", port := free_port(), True, "bucket")
    server.start()
    yield {
        "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}",
        "TENSORSTORE_GCS_HTTP_URL": f"http://127.0.0.1:{port}",
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        "FSSPEC_GCS_TOKEN": "anon",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_HOST": f"127.0.0.1:{port}",
        "GCE_METADATA_ROOT": f"127.0.0.1:{port}",
    }
    server.stop()


def test_a_run_in_a_bucket_resumes_and_is_used_like_any_other(emulated, tmp_path):
    corpus, run = write_beep_corpus(tmp_path / "beeps"), "gs://bucket/my run"
    constant = {"train.schedule": "constant"}
    finish(TWO_PROCESSES + training(corpus, run, 20, **constant), **emulated)
    objects = emulated["STORAGE_EMULATOR_HOST"] + "/{}storage/v1/b/bucket/o"
    cut_save = "?uploadType=media&name=my%20run/checkpoints/30/_CHECKPOINT_METADATA"
    upload = Request(objects.format("upload/") + cut_save, b"{", {"Content-Type": "text/plain"})
    urlopen(upload).close()
    resumed = finish([*KWS_JAX, *training(corpus, run, 60, **constant), "--json"], **emulated)
    assert "Training from step 20 " in resumed.stderr
    for launcher, steps in (TWO_PROCESSES, 20), (KWS_JAX, 60):
        finish(launcher + training(corpus, tmp_path / "local", steps, **constant))
    local, remote = read_json(tmp_path / "local/results.json"), json.loads(resumed.stdout)
    assert remote["test"] == local["test"]
    scored = finish([*KWS_JAX, "evaluate", run, corpus, "--json"], **emulated)
    assert json.loads(scored.stdout) == remote["test"]
    finish([*KWS_JAX, "lm", run], **emulated)
    finish([*KWS_JAX, "predict", run, "--lm", corpus / "test0.wav"], **emulated)
    finish([*KWS_JAX, "report", run], **emulated)
    finish(KWS_JAX + training(corpus, tmp_path / "adapted", 2, init_from=run), **emulated)

    with urlopen(objects.format("")) as got:
        names = {item["name"].removeprefix("my run/") for item in json.load(got)["items"]}
    assert {"report.html", "metrics.jsonl", "architecture.png"} <= names
    kept = {name.split("/")[1] for name in names if name.startswith("checkpoints/")} - {""}
    assert kept == {"50", "60", str(remote["best_step"])}
    assert any(name.startswith("tensorboard/events") for name in names)


@pytest.fixture
def disk(tmp_path):
    """Of 4 MiB."""
    (folder := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", folder], check=True)


def fill(disk, spare_bytes):
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(5 << 20))
    with (disk / "filler").open("r+b") as filler:
        filler.truncate(filler.seek(0, 2) - spare_bytes)


def test_a_full_disk_stops_the_run_with_a_message_and_it_resumes(disk, tmp_path):
    corpus = write_beep_corpus(tmp_path / "beeps")
    assert cli.main(training(corpus, disk / "run", 10)) == 0
    fill(disk, 60_000)  # Room for the logs, and part of a save.
    command = KWS_JAX + training(corpus, disk / "run", 30)
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert "No space left on device." in done.stderr.splitlines()[-1]
    (disk / "filler").unlink()
    assert "Training from step 10 " in finish(command).stderr


FAILED_SAVES = """
import pathlib, shutil, sys, numpy as np
from kws_jax.errors import UserError
from kws_jax.training.checkpoints import Checkpoints
from kws_jax.training.step import TrainState
tree = dict(zip(map(str, range(40)), np.random.default_rng(0).normal(size=(40, 300))))
for turn in range(40):
    (run := pathlib.Path(sys.argv[1], str(turn))).mkdir()
    try:
        Checkpoints(run).save(TrainState(np.int32(1), np.int32(0), tree, tree, {}, {}), {})
    except UserError as error:
        print(error)
    shutil.rmtree(run, ignore_errors=True)
"""


def test_the_writes_that_a_failed_save_abandons_print_nothing(disk):
    """They race with the failure, so one save would seldom show them."""
    fill(disk, 100_000)
    done = finish([KWS_JAX[0], "-c", FAILED_SAVES, disk])
    assert done.stdout.count("No space left on device.") == 40 and done.stderr == ""
