"""Through the commands, no reported score includes audio that the run trained on."""

import json
import shutil

import pytest
import soundfile
from conftest import TINY, read_json, write_beep_corpus, write_manifest
from corpus_files import run_command, run_for_error, run_for_json, write_noise

from kws_jax.config_file import read_config
from kws_jax.experiments import study
from kws_jax.storage import read_rows

KEYWORD_SETTINGS = {
    "data.window_seconds": 0.25,
    "model.channels": 3,
    "features.mel_bands": 8,
    "train.batch_size": 4,
    "train.max_steps": 2,
    **dict.fromkeys(("augment.speed_percent", "augment.frequency_masks", "augment.time_masks"), 0),
}


def train(config, run_directory, settings):
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    status, _, log = run_command(
        "train", f"--config={config}", f"--workdir={run_directory}", *flags
    )
    assert status == 0, log
    return log


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A detector inside its own corpus, which has no splits."""
    root = tmp_path_factory.mktemp("original")
    names = [f"words/{w}/s{i % 10}_nohash_{i}.wav" for w in ("no", "yes") for i in range(20)]
    write_noise(root, [*names, "words/stray.wav"], seconds=0.2)
    write_noise(root, [f"talk/{index}.wav" for index in range(20)], seconds=1)
    paths = {"data.path": root / "words", "data.negatives": root / "talk"}
    (root / "train.log").write_text(
        train("resnet_kws", root / "words/run", KEYWORD_SETTINGS | paths)
    )
    return root


@pytest.fixture
def moved(original, tmp_path):
    """The same files, with nothing at the paths that the run has stored."""
    root = shutil.copytree(original, tmp_path / "moved")
    config = (path := root / "words/run/config.json").read_text()
    path.write_text(config.replace(str(original), "/gone"))
    return root


@pytest.fixture
def run(moved):
    return moved / "words/run"


def test_training_names_held_out_speakers_and_unused_audio(original):
    data, log = (
        read_json(original / "words/run/results.json")["data"],
        (original / "train.log").read_text(),
    )
    (speaker,) = data["test"]["speakers"]
    assert f"speakers: {speaker}" in log and "1 audio file not used" in log
    assert data["unused_audio"][0]["count"] == 1


def test_a_run_inside_its_corpus_resumes(moved, run):
    paths = {"data.path": moved / "words", "data.negatives": moved / "talk"}
    assert "already taken 2 steps" in train("resnet_kws", run, KEYWORD_SETTINGS | paths)


def test_evaluating_the_runs_own_corpus_scores_its_test_split(moved, run):
    status, output, log = run_command("evaluate", run, moved / "words", "--json")
    expected = read_json(run / "results.json")["test"]
    assert status == 0 and json.loads(output) == expected | {
        "loss": pytest.approx(expected["loss"])
    }
    assert "own test split" in log and "1 audio file not used" in log


def test_the_test_split_is_recognized_after_renaming_and_converting(moved, run):
    for index, path in enumerate(list(moved.glob("words/*/*.wav"))):
        soundfile.write(path.with_name(f"{index}.flac"), *soundfile.read(path, dtype="int16"))
        path.unlink()
    expected = read_json(run / "results.json")["test"]
    assert run_for_json("evaluate", run, moved / "words")["words"] == expected["words"]


def test_export_scores_the_runs_own_test_split(moved, run):
    exported = run_for_json("export", run, moved / "model.onnx", "--data", moved / "words")
    assert exported["model"]["count"] == read_json(run / "results.json")["test"]["count"]


def copy_training_clips(moved, run, target):
    data = read_json(run / "results.json")["data"]
    held_out = data["dev"]["speakers"] + data["test"]["speakers"]
    paths = [p for p in moved.glob("words/yes/*.wav") if p.name.split("_")[0] not in held_out]
    (target / "yes").mkdir(parents=True)
    for index, path in enumerate(paths):
        shutil.copy(path, target / f"yes/{index}.wav")
    return len(paths)


def test_training_clips_in_another_corpus_are_left_out(moved, run):
    count = copy_training_clips(moved, run, moved / "other")
    assert "--include-training-audio" in run_for_error("evaluate", run, moved / "other")
    write_noise(moved / "other", ["yes/new.wav", "no/new.wav"])
    status, output, log = run_command("evaluate", run, moved / "other", "--json")
    assert (status, json.loads(output)["count"]) == (0, 2) and f"{count} utterances left out" in log
    scores = run_for_json("evaluate", run, moved / "other", "--include-training-audio")
    assert (scores["count"], scores["training_utterances"]) == (count + 2, count)


@pytest.mark.parametrize("has_index", [True, False])
def test_training_negatives_are_recognized_after_a_move(moved, run, has_index):
    if not has_index:
        (run / "audio_index.json").unlink()
    scores = run_for_json("evaluate", run, moved / "words", "--negatives", moved / "talk")
    results = read_json(run / "results.json")
    assert scores["detection"]["negative_hours"] == results["detection"]["test"]["negative_hours"]
    assert scores["count"] == results["test"]["count"]


def test_a_score_leaves_out_what_the_starting_weights_were_trained_on(moved, run):
    count = copy_training_clips(moved, run, moved / "next/test")
    write_noise(
        moved / "next",
        [f"{s}/{w}/n{i}.wav" for s in ("train", "test") for w in ("no", "yes") for i in range(4)],
    )
    settings = {"data.path": moved / "next", "init_from": run}
    log = train("resnet_kws", moved / "adapted", KEYWORD_SETTINGS | settings)
    assert f"{count} test utterances left out" in log
    assert read_json(moved / "adapted/results.json")["test"]["count"] == 8
    assert run_for_json("evaluate", moved / "adapted", moved / "next")["count"] == 8


def test_a_study_recognizes_a_finished_detector(original, tmp_path, monkeypatch):
    shutil.copytree(original / "words/run", tmp_path / "run")
    (tmp_path / "study.json").write_text('{"study": "keywords"}')
    paths = {"data.path": original / "words", "data.negatives": original / "talk"}
    config = read_config("resnet_kws", {k: str(v) for k, v in (KEYWORD_SETTINGS | paths).items()})
    monkeypatch.setattr(study, "prepare", lambda *_: pytest.fail("the run was prepared again"))
    assert study.Study(tmp_path, "keywords").run("run", config)["steps"] == 2


def test_predict_prints_one_row_for_each_file(moved, run):
    write_noise(moved, names := ["a\tb.wav", "c\nd.wav"])
    _, output, _ = run_command("predict", run, *(moved / name for name in names))
    rows = [line.split("\t") for line in output.splitlines()]
    assert [path for path, _ in rows] == [f"{moved}/a\\tb.wav", f"{moved}/c\\nd.wav"]


@pytest.fixture(scope="module")
def recognizer(tmp_path_factory):
    """Two languages, one of which is named like a path and written with tone letters."""
    corpus = write_beep_corpus(tmp_path_factory.mktemp("corpus"), spelling="a˥˩")
    for path in corpus.glob("*.jsonl"):
        languages = "de", "x/../../../up"
        rows = [row | {"lang": languages[i % 2]} for i, row in enumerate(read_rows(path))]
        write_manifest(path, rows)
    run_directory = tmp_path_factory.mktemp("parent") / "run"
    settings = {"data.path": corpus, "model.candidates": "skip", "train.max_steps": 2}
    train("darts_asr", run_directory, TINY | settings)
    run_for_lm = run_command("lm", run_directory, "--unit=character", "--order=2")
    assert run_for_lm[0] == 0, run_for_lm[2]
    return run_directory, corpus


def test_a_language_name_never_becomes_a_path(recognizer):
    run_directory, corpus = recognizer
    assert list(run_directory.parent.iterdir()) == [run_directory]
    assert len(list(run_directory.glob("language_models/*.arpa"))) == 2
    assert run_for_json("evaluate", run_directory, corpus, "--lm")["count"] == 8


def test_tone_letters_are_trained_on_and_scored(recognizer):
    assert read_json(recognizer[0] / "config.json")["learned"]["characters"]["de"] == "a˥˩"


def test_weights_tuned_for_another_checkpoint_are_reported(recognizer, tmp_path):
    run_directory = shutil.copytree(recognizer[0], tmp_path / "run")
    arguments = "predict", run_directory, recognizer[1] / "test0.wav", "--lm", "--language=de"
    assert "kws-jax lm" not in run_command(*arguments)[2]
    path = run_directory / "language_models/head_de.json"
    path.write_text(json.dumps(read_json(path) | {"step": 1}))
    assert "tuned for step 1, and the best checkpoint is now step 2" in run_command(*arguments)[2]
