"""Every audio file and every field is used, or is reported with its reason."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import STORED_RUNS, corpus_at
from corpus_files import run_for_error, run_for_json, write_noise
from layout_writers import WRITERS, Said, lines

from kws_jax.data.utterance import SPLITS
from kws_jax.errors import UserError

AUDIO_SUFFIXES = ".wav", ".flac", ".sph"


def create_random_corpus(rng):
    def create_utterance(split_index, index):
        samples = rng.integers(-3000, 3000, rng.integers(800, 1600), dtype=np.int16)
        speaker = 10 * split_index + index % 4
        return Said(f"u{split_index}x{index}", speaker, ("ab ba", "ba ab")[index % 2], samples)

    return {
        split: [create_utterance(split_index, index) for index in range(rng.integers(8, 13))]
        for split_index, split in enumerate(SPLITS)
    }


def add_stray_audio(root, rng):
    directories = sorted(path for path in [root, *root.rglob("*")] if path.is_dir())
    for index in range(rng.integers(2, 6)):
        parent = directories[rng.integers(len(directories))]
        prefix = rng.choice(["", "", ".", "spare/", ".trash/"])
        write_noise(parent, [f"{prefix}stray{index}.{rng.choice(['wav', 'flac'])}"])


def add_stray_field(root, name):
    """Adds a field to each manifest and each table with a header. Returns those that are read."""
    changed = []
    for path in root.rglob("*"):
        rows = (
            path.read_text("utf-8").splitlines()
            if path.suffix[1:4] in ("jso", "csv", "tsv")
            else []
        )
        separator = "\t" if path.suffix == ".tsv" else ","
        if rows and rows[0].startswith("{"):
            lines(path, (json.dumps(json.loads(row) | {name: 1}) for row in rows))
        elif rows and rows[0].startswith(("file_name", "client_id")) and path.stem != "other":
            lines(path, [f"{name}{separator}{rows[0]}", *(f"1{separator}{r}" for r in rows[1:])])
        else:
            continue
        changed.append(path)
    return changed


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("write", "layout"), [writer[:2] for writer in WRITERS])
def test_used_plus_reported_equals_present(tmp_path, write, layout, seed):
    rng = np.random.default_rng([seed, len(write.__name__)])
    write(tmp_path, create_random_corpus(rng))
    add_stray_audio(tmp_path, rng)
    changed_lists = add_stray_field(tmp_path, field := f"extra{rng.integers(100)}")
    corpus = corpus_at(
        tmp_path, for_keywords=layout == "word_folders", train_share=rng.choice([0.5, 1])
    )
    assert corpus.layout == layout

    used = {u.audio.resolve() for utterances in corpus.splits.values() for u in utterances}
    reported = [path for paths in corpus.accounting.unused_audio.values() for path in paths]
    present = [path for path in tmp_path.rglob("*") if path.suffix.lower() in AUDIO_SUFFIXES]
    assert sorted([*used, *reported]) == sorted(present)
    for reason, paths in corpus.accounting.unused_audio.items():
        assert any(
            note.startswith(f"{len(paths)} audio") and reason in note for note in corpus.notes
        )
    for path in changed_lists:
        assert field in corpus.accounting.unused_fields[path]


def count_unused(inspection):
    return {row["reason"]: row["count"] for row in inspection["unused_audio"]}


def test_a_list_in_a_subdirectory_does_not_hide_the_corpus(tmp_path):
    write_noise(tmp_path, [*(f"{index}.wav" for index in range(12)), "pilot/p.wav"])
    for index in range(12):
        lines(tmp_path / f"{index}.txt", ["ab"])
    lines(tmp_path / "pilot/list.csv", ["path,text", "p.wav,ba"])
    inspection = run_for_json("inspect", tmp_path)
    assert inspection["utterances"] == 12 and sum(count_unused(inspection).values()) == 1


def test_an_unreadable_language_is_reported(tmp_path):
    for language in "de", "nl", "sw":
        write_noise(tmp_path, [f"{language}/{split}.wav" for split in SPLITS])
        for split in SPLITS:
            suffix = ".xlsx" if language == "sw" else ".csv"
            lines(tmp_path / language / f"{split}{suffix}", ["path,text", f"{split}.wav,ab"])
    inspection = run_for_json("inspect", tmp_path)
    assert count_unused(inspection) == {"in a directory that matches no layout": 3}
    assert any(note.startswith("sw is not used") and "CSV" in note for note in inspection["notes"])
    chosen = run_for_json("inspect", tmp_path, "--languages=de")
    assert count_unused(chosen) == {"in a language that was not chosen": 6}


def test_an_empty_language_does_not_merge_the_others(tmp_path):
    rows = [f"{index}.wav,ab,{('de', 'nl')[index % 2]}" for index in range(20)]
    write_noise(tmp_path, [f"{index}.wav" for index in range(21)])
    lines(tmp_path / "all.csv", ["path,text,language", *rows, "20.wav,ab,"])
    with pytest.raises(UserError, match=r"all.csv:22: the language is empty.*data.languages"):
        corpus_at(tmp_path)
    corpus = corpus_at(tmp_path, languages="de,nl")
    assert corpus.languages == ("de", "nl")
    assert list(corpus.accounting.unused_audio.values()) == [[tmp_path / "20.wav"]]


@pytest.mark.parametrize(
    ("column", "values", "sizes", "reported"),
    [
        ("Type", ["train"] * 4 + ["Dev", "test"], [20, 5, 5], None),
        ("split", ["tr"] * 4 + ["cv", "te"], [20, 5, 5], None),
        ("split", ["test"], [0, 0, 30], None),
        ("split", ["train"] * 3 + ["dev", "test", "unassigned"], [15, 5, 5], "5 rows in no split"),
        ("fold", ["1", "2", "3"], [24, 3, 3], ": fold"),
        ("set", ["A", "B"], [24, 3, 3], "none of its values (A, B)"),
    ],
)
def test_stated_splits_are_used_or_reported(tmp_path, column, values, sizes, reported):
    write_noise(tmp_path, [f"{index}.wav" for index in range(30)])
    rows = [f"{index}.wav,ab,{values[index % len(values)]}" for index in range(30)]
    lines(tmp_path / "all.csv", [f"path,text,{column}", *rows])
    inspection = run_for_json("inspect", tmp_path)
    assert [split["utterances"] for split in inspection["splits"].values()] == sizes
    assert reported in " ".join(inspection["notes"]) if reported else not inspection["notes"]


@pytest.mark.parametrize(("duration", "used", "unlisted"), [(3, 3.9, 0), (1.5, 1.5, 2.4)])
def test_audio_beyond_a_duration_is_used_or_reported(tmp_path, duration, used, unlisted):
    write_noise(tmp_path, ["a.wav"], seconds=3.9)
    row = {"audio_filepath": "a.wav", "duration": duration, "text": "ab"}
    inspection = run_for_json("inspect", lines(tmp_path / "all.jsonl", [json.dumps(row)]))
    assert 3600 * inspection["hours"] == pytest.approx(used)
    assert inspection["unlisted_seconds"] == pytest.approx(unlisted)


def test_a_converted_copy_is_one_recording(tmp_path):
    write_noise(tmp_path, ["a/0.wav", "a/0.flac", "b/0.flac"])
    inspection = run_for_json("inspect", tmp_path)
    assert inspection["labels"] == {"a": 1, "b": 1}
    assert inspection["unused_audio"][0]["files"] == [str(tmp_path / "a/0.flac")]


def test_a_run_inside_its_corpus_changes_nothing(tmp_path):
    write_noise(tmp_path, [f"words/{word}/{index}.wav" for word in "ab" for index in range(10)])
    before = corpus_at(tmp_path, for_keywords=True).fingerprint()
    for name in "run", "test", "runs/first", "words/run":
        shutil.copytree(STORED_RUNS / "bilstm", tmp_path / name)
        assert corpus_at(tmp_path, for_keywords=True).fingerprint() == before


def test_a_path_that_is_spelled_another_way_counts_as_used(tmp_path, monkeypatch):
    write_noise(tmp_path, ["corpus/audio/a.wav", "corpus/audio/b.wav"])
    (tmp_path / "link").symlink_to(tmp_path / "corpus")
    rows = [f"{tmp_path}/link/audio/a.wav,ab", "../corpus/audio/b.wav,ba"]
    lines(tmp_path / "corpus/all.csv", ["path,text", *rows])
    monkeypatch.chdir(tmp_path)
    assert run_for_json("inspect", Path("corpus"))["unused_audio"] == []


def test_an_error_that_names_a_file_stays_on_one_line(tmp_path):
    assert "a\\nb" in run_for_error("inspect", tmp_path / "a\nb")
