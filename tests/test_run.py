"""Whole runs, through the commands that users type."""

import json
import resource
import shutil

import jax
import numpy as np
import pytest
import soundfile
from conftest import RATE, TINY, beeps, read_json, write_beep_corpus, write_manifest
from orbax.checkpoint import v1 as ocp
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

import kws_jax
from kws_jax import cli
from kws_jax.data.sampler import Draw
from kws_jax.tasks.task import Scored
from kws_jax.training import checkpoints
from kws_jax.training.metrics_log import read_metrics

STEPS = 240
SETTINGS = TINY | {
    "train.max_steps": STEPS,
    "train.log_every": 10,
    "train.validate_every": 40,
    "train.checkpoint_every": 45,
}


def train(corpus, run, **changes):
    settings = SETTINGS | {"data.path": corpus} | changes
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    return cli.main(["train", "--config=darts_asr", f"--workdir={run}", *flags])


def stored(run, step):
    return ocp.load_checkpointables(run / "checkpoints" / str(step))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = write_beep_corpus(tmp_path_factory.mktemp("corpus"))
    soundfile.write(folder / "short.wav", beeps("a"), RATE)
    with (folder / "train.jsonl").open("a") as manifest:
        for name, text in ("short.wav", "aaaaa"), ("short.wav", "?"), ("gone.wav", "ab"):
            print(json.dumps({"audio_filepath": name, "text": text}), file=manifest)
    return folder


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert train(corpus, folder) == 0
    return folder


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


def test_the_run_learns_and_describes_itself(run):
    results, rows = read_json(run / "results.json"), read_metrics(run)
    assert results["test"]["cer"] < 0.1 and results["test"]["count"] == 8
    assert results["params"] == sum(
        x.size for x in jax.tree.leaves(stored(run, STEPS)["variables"]["params"])
    )
    training = [row for row in rows if "loss" in row]
    assert all(row["step_seconds"] > 0 and row["held_out_loss"] > 0 for row in training)
    assert training[-1]["alpha_entropy"] < training[0]["alpha_entropy"] == pytest.approx(np.log(7))
    validated = [row for row in rows if "dev_cer" in row]
    best = min(validated, key=lambda row: (row["dev_cer"], row["dev_loss"]))["step"]
    assert results["best_step"] == kws_jax.load(run).step == best
    assert {int(path.name) for path in (run / "checkpoints").glob("[0-9]*")} == {best, 225, STEPS}
    (edge,) = read_json(run / "architecture.json")["edges"]
    alpha = kws_jax.load(run).variables["alpha"]["cells"]["cell_0_edge_0_1"]
    assert edge["weight"] == pytest.approx(jax.nn.softmax(alpha).max())
    assert (
        results["derived"]["count"] == 8 and results["derived"]["loss"] != results["test"]["loss"]
    )
    assert results["alpha_moved"] == pytest.approx(
        np.maximum(jax.nn.softmax(alpha) - 1 / 7, 0).sum(), abs=1e-6
    )
    assert results["derived_multiplies"] < results["multiplies"]
    for figure in "architecture.png", "learning_curve.png":
        assert (run / figure).read_bytes().startswith(b"\x89PNG")


def checksum(part):
    return masked_crc32c(part).to_bytes(4, "little")


def test_tensorboard_holds_what_the_jsonl_does(run):
    (file,) = (run / "tensorboard").iterdir()
    records, logged = file.read_bytes(), {}
    while records:  # A length, its checksum, the event, and the event's checksum.
        length = int.from_bytes(records[:8], "little")
        assert records[12 + length : 16 + length] == checksum(records[12 : 12 + length])
        assert records[8:12] == checksum(records[:8])
        event, records = Event.FromString(records[12 : 12 + length]), records[16 + length :]
        logged |= {(event.step, value.tag): value.simple_value for value in event.summary.value}
    expected = {(r["step"], key): r[key] for r in read_metrics(run) for key in r if key != "step"}
    assert logged == pytest.approx(expected)


def test_unusable_utterances_are_counted_and_listed(run):
    about = read_json(run / "results.json")["data"]["train"]
    assert about["problems"] == {"too few frames": 1, "empty transcript": 1, "missing audio": 1}
    skipped = map(json.loads, (run / "skipped.jsonl").read_text("utf-8").splitlines())
    assert {row["origin"].rpartition(":")[2] for row in skipped} == {"31", "32", "33"}


def test_evaluate_prints_the_runs_test_score(run, corpus, capsys):
    assert cli.main(["evaluate", str(run), str(corpus), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == read_json(run / "results.json")["test"]


def test_evaluation_drops_no_utterance(run, tmp_path):
    for index in range(3):  # Each has its own gain, so none is training audio.
        soundfile.write(tmp_path / f"{index}.wav", beeps("a") * (0.99 - index / 100), RATE)
    cases = ("0.wav", "a"), ("1.wav", "ax"), ("2.wav", "a" * 11), ("gone.wav", "ab")
    rows = [{"audio_filepath": name, "text": text} for name, text in cases]
    scores = kws_jax.load(run).evaluate(write_manifest(tmp_path / "odd.jsonl", rows))
    assert (scores["count"], scores["unreadable"]) == (4, 1)
    assert scores["cer"] == pytest.approx((0 + 1 + 10 + 2) / 16)
    assert scores["loss"] < 10


def test_predict_goes_on_past_a_bad_file(run, tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("one.flac", "gone.wav", "two words.wav")]
    soundfile.write(paths[0], np.stack([beeps("bமa", 44100)] * 2, 1), 44100)
    soundfile.write(paths[2], beeps("ab"), RATE)
    assert cli.main(["predict", str(run), *paths]) == 1
    printed = capsys.readouterr()
    assert printed.out == f"{paths[0]}\tbமa\n{paths[2]}\tab\n"
    assert printed.err == f"error: {paths[1]}: cannot open the file: No such file or directory.\n"


def test_a_moved_run_predicts_from_arrays(copy):
    model = kws_jax.load(copy)
    assert set(model.variables) == {"params", "batch_stats", "alpha"}
    assert model.predict((beeps("மab", 8000) * 2**15).astype(np.int16), 8000) == "மab"
    audio = [beeps(text) for text in ("ab", "abமb" * 4, "bம")]
    assert model.predict_many(audio, RATE) == [model.predict(samples, RATE) for samples in audio]


def test_a_nan_stops_the_run_and_resuming_equals_no_interruption(
    run, corpus, tmp_path, monkeypatch, capsys
):
    load, loads = Draw.load, iter(range(10**6))

    def poisoned(draw, *arguments):
        batch, held_out = load(draw, *arguments)
        # Without labels, the loss for each label is 0 / 0.
        return batch._replace(label_counts=batch.label_counts * (next(loads) < 100)), held_out

    resumed = tmp_path / "resumed"
    with monkeypatch.context() as patch:
        patch.setattr(Draw, "load", poisoned)
        assert train(corpus, resumed, **{"train.log_every": 3}) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert "NaN" in message and "last good checkpoint is step 90" in message
    assert kws_jax.load(resumed).step <= 90 and not (resumed / "results.json").exists()

    # What a kill leaves behind in the middle of a save, and of a row.
    shutil.copytree(resumed / "checkpoints/90", resumed / "checkpoints/120.orbax-checkpoint-tmp")
    with (resumed / "metrics.jsonl").open("a") as log:
        log.write('{"step": 9')
    assert train(shutil.copytree(corpus, tmp_path / "moved"), resumed) == 0
    assert "Training from step 90" in capsys.readouterr().err
    jax.tree.map(np.testing.assert_array_equal, stored(resumed, STEPS), stored(run, STEPS))
    assert read_json(resumed / "results.json")["test"] == read_json(run / "results.json")["test"]
    steps = [row["step"] for row in read_metrics(resumed) if "loss" in row]
    assert steps == sorted(set(steps))


def test_dev_and_test_data_reach_no_optimizer(run, corpus, tmp_path):
    other = shutil.copytree(corpus, tmp_path / "other")
    for split, tones in ("dev", "b"), ("test", "ம"):
        soundfile.write(other / f"{split}.wav", beeps(tones), RATE)
        row = {"audio_filepath": f"{split}.wav", "text": "xyz"}
        write_manifest(other / f"{split}.jsonl", [row])
    assert train(other, tmp_path / "run") == 0
    jax.tree.map(np.testing.assert_array_equal, stored(tmp_path / "run", STEPS), stored(run, STEPS))


def test_a_finished_run_is_left_alone_or_made_longer(run, copy, corpus):
    assert train(corpus, copy) == 0
    for name in "metrics.jsonl", "results.json":
        assert (copy / name).read_bytes() == (run / name).read_bytes()
    assert train(corpus, copy, **{"train.max_steps": STEPS + 5}) == 0
    assert read_json(copy / "results.json")["steps"] == STEPS + 5


def test_another_job_cannot_take_over_a_folder(run, copy, corpus, tmp_path, capsys):
    assert train(corpus, copy, **{"seed": 1, "model.dropout": 0.5}) == 1
    assert "now 0.5), seed (was 0, now 1)" in capsys.readouterr().err
    assert train(write_beep_corpus(tmp_path / "other", train=9), copy) == 1
    assert "other data" in capsys.readouterr().err
    assert (copy / "config.json").read_bytes() == (run / "config.json").read_bytes()
    assert train(corpus, tmp_path / "other") == 1
    assert "holds other files" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: (run / "config.json").unlink(), "not a run folder"),
        (lambda run: (run / "config.json").write_text("{"), "damaged"),
        (lambda run: (run / "config.json").write_text('{"format_version": 99}'), "upgrade"),
        (lambda run: shutil.rmtree(run / "checkpoints"), "no checkpoint yet"),
        (lambda run: [f.write_text("x") for f in run.rglob("*.ocdbt")], "cannot be read"),
    ],
)
def test_a_damaged_run_gets_one_line(copy, corpus, damage, message, capsys):
    damage(copy)
    assert cli.main(["predict", str(copy), str(corpus / "short.wav")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def flip_a_bit(checkpoint):
    largest = max((checkpoint / "variables").rglob("d/*"), key=lambda file: file.stat().st_size)
    contents = bytearray(largest.read_bytes())
    contents[len(contents) // 2] ^= 1
    largest.write_bytes(contents)


@pytest.mark.parametrize("damage", [flip_a_bit, lambda own: shutil.rmtree(own / "training")])
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(run, copy, corpus, damage, capsys):
    damage(copy / f"checkpoints/{STEPS}")
    assert train(corpus, copy) == 0
    assert "so step 225 is used" in capsys.readouterr().err
    assert (copy / f"checkpoints/{STEPS}.damaged").is_dir()
    jax.tree.map(np.testing.assert_array_equal, stored(copy, STEPS), stored(run, STEPS))


def test_a_failed_save_stops_the_run_and_loses_no_checkpoint(copy, corpus, capsys):
    longer, before = {"train.max_steps": STEPS + 2}, set((copy / "checkpoints").iterdir())
    save, limits = checkpoints._save_alone, resource.getrlimit(resource.RLIMIT_FSIZE)

    def with_no_room(*arguments, **options):
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        try:
            save(*arguments, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints, "_save_alone", with_no_room)
        assert train(corpus, copy, **longer) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert "File too large" in message and f"resumes from step {STEPS}" in message
    assert set((copy / "checkpoints").iterdir()) >= before
    assert train(corpus, copy, **longer) == 0


def test_plateau_schedule_cuts_the_rate_after_epochs_without_gain(corpus, tmp_path, monkeypatch):
    losses = iter([3, 2, 2, 2, 2, 1, 1])

    def scripted(*arguments):
        return Scored({"loss": next(losses), "cer": 1, "wer": 1, "count": 1} | intervals, [], [])

    intervals = {"cer_interval": [1, 1], "wer_interval": [1, 1]}
    monkeypatch.setattr("kws_jax.experiments.preparation.score", scripted)
    recipe = {"search.mode": "joint", "train.optimizer": "sgd", "train.schedule": "plateau"}
    every_epoch = {"train.epochs": 6, "train.log_every": 99, "train.checkpoint_every": 99}
    assert train(corpus, tmp_path, **recipe, **every_epoch, **{"train.validate_every": None}) == 0
    rates = [
        row["learning_rate"] for row in read_metrics(tmp_path) if row.get("epoch", 0.5) % 1 == 0
    ]
    assert rates == pytest.approx([0.02] * 5 + [0.004])
