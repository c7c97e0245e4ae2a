import json
import re
import shutil

import numpy as np
import pytest
import soundfile
from conftest import RATE, beeps, corpus_at, scored_at, write_beep_corpus, write_manifest

from kws_jax.data.clips import load_clips
from kws_jax.data.corpus import BUILTIN
from kws_jax.data.layouts.context import ReadContext
from kws_jax.data.layouts.registry import read_list_file
from kws_jax.data.utterance import SPLITS
from kws_jax.errors import UserError

ROW = (
    '{"audio_filepath": "audio/a.wav", "text": "Một", '
    '"duration": 1.5, "offset": 2, "speaker": "an"}'
)


def read_manifest(path):
    return read_list_file(path, ReadContext()).utterances


def test_every_utterance_is_loaded_or_has_a_reason(tmp_path):
    soundfile.write(tmp_path / "good.wav", beeps("ab"), RATE)
    (tmp_path / "junk.wav").write_text("not audio")
    rows = [{"audio_filepath": name, "text": "a"} for name in ("good.wav", "junk.wav", "gone.wav")]
    utterances = read_manifest(
        write_manifest(tmp_path / "m.jsonl", [*rows, rows[0] | {"duration": 9}])
    )
    (clip,), problems, *_ = load_clips(utterances)
    for problem, cause in zip(problems, ("2.*decode", "3.*No such file", "4.*past"), strict=True):
        assert re.search(f"m.jsonl:{cause}", str(problem))
    (streamed,) = load_clips(utterances, held_bytes=0).clips
    assert streamed.cached is None
    np.testing.assert_array_equal(streamed.samples(), clip.samples())


@pytest.mark.parametrize(
    "saved",
    [
        f"\ufeff{ROW}\r\n\r\n  \r\n",
        ROW.replace("text", "Text").replace("audio_filepath", "AUDIO_FILEPATH"),
        ROW.replace("/", "\\\\"),
        ROW.replace("1.5", '"1.5"').replace('"an"', '" An "'),
        ROW.replace("Một", "Mo\\u0323\\u0302t\u2028"),
    ],
)
def test_manifests_as_people_save_them(tmp_path, saved):
    path = tmp_path / "m.jsonl"
    path.write_bytes(saved.encode())
    (utterance,) = scored_at(path)
    assert (utterance.audio, utterance.text) == (tmp_path / "audio" / "a.wav", "một")
    assert (utterance.offset_seconds, utterance.duration_seconds) == (2, 1.5)
    assert utterance.speaker == "an"


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (f"{ROW}\n{ROW[:-1]}".encode(), "m.jsonl:2: a manifest has one JSON object"),
        (b"[1]", "m.jsonl:1: a manifest has one JSON object"),
        (ROW.replace("text", "words").encode(), '"text" is missing'),
        (ROW.replace("1.5", '"1,5"').encode(), '"duration" must be a number'),
        (ROW.replace(": 2,", ": -2,").encode(), '"offset" must be a number'),
        (ROW.encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_manifests_name_the_cause(tmp_path, saved, message):
    (tmp_path / "m.jsonl").write_bytes(saved)
    with pytest.raises(UserError, match=message):
        read_manifest(tmp_path / "m.jsonl")


@pytest.mark.parametrize("speakers", [1, 20])
def test_missing_splits_are_made_whatever_the_order(tmp_path, speakers):
    rows = [
        {"audio_filepath": f"{i}.wav", "text": f"{i}", "speaker": i % speakers} for i in range(100)
    ]
    corpus = corpus_at(write_manifest(tmp_path / "a" / "all.jsonl", rows))
    again = corpus_at(write_manifest(tmp_path / "b" / "TRAIN.JSONL", rows[::-1]).parent)
    texts = [{u.text for u in corpus.splits[split]} for split in SPLITS]
    assert texts == [{u.text for u in again.splits[split]} for split in SPLITS]
    assert sum(map(len, texts)) == len(set.union(*texts)) == 100
    assert len(texts[2]) == 10
    voices = [{u.speaker for u in corpus.splits[split]} for split in SPLITS]
    assert (sum(map(len, voices)) == speakers) == (corpus.made_splits["test"] == "by speaker")
    assert (corpus.made_splits["test"] == "by speaker") == (speakers == 20)
    assert len(scored_at(tmp_path / "a")) == 100
    assert {u.text for u in scored_at(tmp_path / "b")} == texts[2]


def test_fingerprint_follows_content_not_location(tmp_path):
    original = corpus_at(write_beep_corpus(tmp_path / "a")).fingerprint()
    moved = shutil.move(tmp_path / "a", tmp_path / "b")
    assert corpus_at(moved).fingerprint() == original
    soundfile.write(moved / "dev0.wav", -soundfile.read(moved / "dev0.wav")[0], RATE)
    assert corpus_at(moved).fingerprint() != original


def test_languages_choose_folders():
    both = corpus_at("", languages="vi, ta").splits["test"]
    assert {utterance.audio.parent.name for utterance in both} == {"ta", "vi"}
    with pytest.raises(UserError, match=r"no language zu.*bn, ku, sw, ta, vi"):
        corpus_at("", languages="zu")


def test_folders_named_for_splits_are_never_pooled_as_languages(tmp_path):
    for name in "Train", "valid", "test":
        rows = [{"audio_filepath": f"{index}.wav", "text": name} for index in range(10)]
        write_manifest(tmp_path / "clear" / name / "manifest.jsonl", rows)
        write_manifest(tmp_path / "unclear" / f"part{len(name)}" / "manifest.jsonl", rows)
    splits = corpus_at(tmp_path / "clear").splits
    assert [{u.text for u in splits[split]} for split in SPLITS] == [{"train"}, {"valid"}, {"test"}]
    with pytest.raises(UserError, match="could be splits, languages or words"):
        corpus_at(tmp_path / "unclear")


def test_builtin_corpus_is_small_and_keeps_voices_apart():
    assert sum(file.stat().st_size for file in BUILTIN.rglob("*.*")) <= 6e6
    folders = [*sorted((BUILTIN / "digits").iterdir()), BUILTIN / "commands"]
    voices = {split: set() for split in SPLITS}
    for folder, vocabulary in zip(folders, [10] * 5 + [30], strict=True):
        for split, utterances in corpus_at(folder).splits.items():
            voices[split] |= {utterance.speaker for utterance in utterances}
            assert len({word for u in utterances for word in u.text.split()}) == vocabulary
            last = json.loads((folder / f"{split}.jsonl").read_text("utf-8").splitlines()[-1])
            seconds = soundfile.info(utterances[0].audio).duration
            assert last["offset"] + last["duration"] == pytest.approx(seconds, abs=0.001)
    assert sum(map(len, voices.values())) == len(set.union(*voices.values())) == 50


def test_a_share_of_the_training_split_is_fixed_and_nested():
    tenth, half, whole = (corpus_at("", train_share=share).splits for share in (0.1, 0.5, 1))
    assert [len(part["train"]) for part in (tenth, half, whole)] == [29, 144, 288]
    assert set(tenth["train"]) < set(half["train"]) and tenth["test"] == whole["test"]


def test_fleurs_is_read_by_language(tmp_path):
    row = '7\t{0}.wav\t"Xin chào, {0}\txin chào\tx i n |\t16000\tMALE\r\n'
    for split in "train", "dev", "test":
        (tmp_path / "vi_vn/audio" / split).mkdir(parents=True)
        (tmp_path / f"vi_vn/{split}.tsv").write_text(row.format(1) + row.format(2), "utf-8-sig")
    first, second = corpus_at(tmp_path).splits["dev"]
    assert (first.text, first.language) == ("xin chào 1", "vi_vn")
    assert second.audio == tmp_path / "vi_vn/audio/dev/2.wav"
    (tmp_path / "vi_vn/audio/dev").rmdir()
    with pytest.raises(UserError, match=r"unpack dev\.tar\.gz"):
        corpus_at(tmp_path)
