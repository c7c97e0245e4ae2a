"""Inspecting, skipping, limits, and audio that stays on disk."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import RATE, TINY, beeps, corpus_at, write_beep_corpus, write_words
from layout_writers import lines, sound

import kws_jax
from kws_jax.cli import main
from kws_jax.config import make_config
from kws_jax.data import corpus as corpus_module
from kws_jax.data import recordings
from kws_jax.data.batch import BatchShape, Example
from kws_jax.data.clips import load_clips
from kws_jax.data.sampler import Bucket, Draw
from kws_jax.data.text import MAX_CHARACTERS, CharacterSet
from kws_jax.data.vocabulary import MAX_WORDS, Vocabulary
from kws_jax.errors import UserError
from kws_jax.experiments.preparation import prepare
from kws_jax.experiments.run import train_and_evaluate
from kws_jax.storage import read_rows


def spoil(path, text="abab"):
    """In a way that its header does not show."""
    sound(path, np.append(beeps(text), np.nan), subtype="FLOAT")


def test_inspect_lists_every_problem_with_its_line(tmp_path, capsys):
    for name, samples in {
        "ab": beeps("ab"),
        "ba": beeps("ba"),
        "zero": np.zeros(RATE),
        "none": [],
    }.items():
        sound(tmp_path / f"{name}.wav", (np.array(samples) * 2**15).astype(np.int16))
    sound(tmp_path / "copy.flac", (beeps("ab") * 2**15).astype(np.int16))
    sound(tmp_path / "long.wav", np.ones(301_000) / 2, rate=1000)
    sound(tmp_path / "dev.wav", beeps("aa"))
    spoil(tmp_path / "nan.wav")
    (tmp_path / "cut.wav").write_bytes((tmp_path / "ab.wav").read_bytes()[:5000])
    os.mkfifo(tmp_path / "pipe.wav")
    rows = {
        "ab.wav,ab,an,,,train": None,
        "gone\x1b.wav,a,an,,,train": "missing audio",
        "pipe.wav,a,an,,,train": "missing audio",
        "none.wav,a,an,,,train": "empty audio",
        "cut.wav,a,an,,,train": "truncated audio",
        "zero.wav,a,an,,,train": "silent audio",
        "nan.wav,a,an,,,train": "non-finite audio",
        "long.wav,a,an,,,train": "audio over the limit",
        "ab.wav,,an,,,train": "empty transcript",
        "ab.wav,a,an,0,9,train": "segment past the end",
        "ab.wav,a,an,soon,,train": "malformed line",
        "dev.wav,aa,An,,,dev": "speaker in two splits",
        "copy.flac,ab,bo,,,test": "audio in two splits",
        "ba.wav,bä,bo,,,test": "unseen character",
    }
    table = lines(tmp_path / "all.csv", ["path,text,speaker,start,end,split", *rows])
    assert main(["inspect", str(tmp_path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert sorted((p["line"], p["reason"], p["file"]) for p in found["problems"]) == [
        (line, reason, str(table)) for line, reason in enumerate(rows.values(), 2) if reason
    ]
    assert (found["layout"], found["utterances"], found["speakers"]) == ("table", 13, 2)
    assert found["hours"] * 3600 == pytest.approx(5 * len(beeps("ab")) / RATE)
    assert [own["utterances"] for own in found["splits"].values()] == [10, 1, 2]
    assert found["durations"][0]["utterances"] == 5 and set(found["characters"]) == set("abä")
    main(["inspect", str(table)])
    text = capsys.readouterr().out
    assert "all.csv:15: " in text and "gone\\x1b.wav" in text


def test_inspect_counts_labels_without_importing_jax(tmp_path):
    write_words(tmp_path, ["a", "b"])
    sound(tmp_path / "_silence_/0.wav", np.zeros(RATE))
    script = "import sys, kws_jax.cli as c; c.main(sys.argv[1:]); sys.exit('jax' in sys.modules)"
    found = json.loads(
        subprocess.check_output([sys.executable, "-c", script, "inspect", tmp_path, "--json"])
    )
    assert found["labels"] == {"_silence_": 1, "a": 12, "b": 12} and not found["problems"]


def test_too_many_bad_utterances_stop_a_run_before_it_starts(tmp_path):
    corpus = write_beep_corpus(tmp_path / "beeps")
    config = make_config(TINY | {"data.path": str(corpus)})
    for index in range(3):
        (corpus / f"train{index}.wav").unlink()
    assert prepare(config, None).skipped.counts("train") == {"missing audio": 3}
    spoil(corpus / "train3.wav")
    with pytest.raises(UserError, match=r"4 of 30 .*max_bad_share.*train.jsonl:1: "):
        train_and_evaluate(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_spot_checks_find_a_common_fault_in_audio_that_stays_on_disk(tmp_path):
    corpus = write_beep_corpus(tmp_path, train=300)
    for spoilt, found in ([3], 0), (range(0, 300, 5), 61):
        for index in spoilt:
            spoil(corpus / f"train{index}.wav")
        clips, problems, *_ = load_clips(corpus_at(corpus).splits["train"], held_bytes=0)
        assert len(problems) == found and all(clip.cached is None for clip in clips)


def test_another_utterance_stands_in_for_one_that_cannot_be_read(tmp_path):
    clips = load_clips(corpus_at(write_beep_corpus(tmp_path)).splits["dev"], held_bytes=0).clips
    examples, skipped = [Example(i, clip, (1,)) for i, clip in enumerate(clips)], []
    (tmp_path / "dev0.wav").unlink()
    bucket = Bucket(examples, [], shape := BatchShape(2, RATE, 1), shape)
    for drawn, kept in ([0, 3], [1, 3]), ([0], [1]):
        batch, _ = Draw(bucket, [examples[i] for i in drawn], []).load(skipped.append)
        assert batch.ids[batch.sample_counts > 0].tolist() == kept
    assert {problem.utterance.audio.name for problem in skipped} == {"dev0.wav"}


def test_a_run_from_disk_equals_one_from_memory_and_lists_late_faults(tmp_path, monkeypatch):
    corpus = write_beep_corpus(tmp_path / "beeps")
    spoil(corpus / "test2.wav")
    changes = {"data.path": str(corpus), "model.candidates": "skip", "train.max_steps": 16}
    config = make_config(TINY | changes)
    held = train_and_evaluate(config, tmp_path / "held")
    monkeypatch.setattr(corpus_module, "HELD_BYTES", 0)
    monkeypatch.setattr(corpus_module, "_HELD_BYTES_TO_SCORE", 0)
    streamed = train_and_evaluate(config, tmp_path / "streamed")
    assert streamed["test"] == held["test"] | {"loss": pytest.approx(held["test"]["loss"])}
    assert streamed["test"] == kws_jax.load(tmp_path / "streamed").evaluate(corpus)
    assert (streamed["test"]["count"], streamed["test"]["unreadable"]) == (8, 1)

    spoil(corpus / "train5.wav", "baba")  # A copy of test2.wav would be excluded as test audio.
    for _ in "trained", "opened again":
        results = train_and_evaluate(config, tmp_path / "late")
        rows = read_rows(tmp_path / "late/skipped.jsonl")
        assert [(row["split"], row["index"]) for row in rows] == [("train", 5), ("test", 2)]
        assert results["data"]["train"]["problems"] == {"non-finite audio": 1}


def test_the_index_is_reused_shared_and_never_stale(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(recordings, "_FEWEST_TO_KEEP", 1)
    probed, probe = [], recordings._probe
    monkeypatch.setattr(
        recordings, "_probe", lambda *job: probed.append(job[0].name) or probe(*job)
    )
    corpus = write_beep_corpus(tmp_path)
    with ThreadPoolExecutor(4) as threads:
        (first,) = set(threads.map(lambda _: corpus_at(corpus).fingerprint(), range(4)))
    (index,) = (cache / "indexes").iterdir()
    probed.clear()
    assert corpus_at(corpus).fingerprint() == first and not probed

    before = (path := corpus / "dev0.wav").stat()
    path.write_bytes(path.read_bytes()[:-2] + b"\1\1")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (second := corpus_at(corpus).fingerprint()) != first and probed == ["dev0.wav"]
    index.write_bytes(index.read_bytes()[:99])
    assert corpus_at(corpus).fingerprint() == second


def test_too_many_labels_are_refused():
    words = [str(index) for index in range(MAX_WORDS + 1)] * 2
    with pytest.raises(UserError, match="50,001 labels, and the limit is 50,000"):
        Vocabulary.learn(words, "", None)
    assert len(Vocabulary.learn(words, "", MAX_WORDS).words) == MAX_WORDS
    with pytest.raises(UserError, match="limit is 20,000"):
        CharacterSet.learn(map(chr, range(MAX_CHARACTERS + 1)))
