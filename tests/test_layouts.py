"""Every layout gives the same utterances, and a folder is recognised as the right one."""

import os

import numpy as np
import pytest
from conftest import corpus_at, scored_at, write_manifest, write_words
from layout_writers import WRITERS, Said, librispeech, lines, sidecars, sound

from kws_jax.data.clips import load_clips
from kws_jax.data.utterance import SPLITS
from kws_jax.errors import UserError

NOISE = np.random.default_rng(0).normal(0, 0.1, 4000)


@pytest.fixture(scope="module")
def spoken():
    """From the built-in corpus, or all of $KWS_JAX_TEST_CORPUS, whose splits share no speaker."""
    chosen = os.environ.get("KWS_JAX_TEST_CORPUS", "")
    corpus, speakers = {}, {}
    for split, utterances in corpus_at(chosen).splits.items():
        corpus[split] = [
            Said(
                f"{split[:2]}.{index}",
                speakers.setdefault(clip.utterance.speaker, len(speakers)),
                clip.utterance.text[:60].strip(),
                np.round(clip.samples().clip(-1, 0.999) * 2**15).astype(np.int16),
            )
            for index, clip in enumerate(load_clips(utterances[:: 1 if chosen else 12]).clips)
        ]
    return corpus


@pytest.mark.parametrize(("write", "layout", "has_speakers"), WRITERS)
def test_each_layout_gives_the_same_utterances(tmp_path, spoken, write, layout, has_speakers):
    write(tmp_path, spoken)
    for folder in [path for path in tmp_path.rglob("*") if path.is_dir()] + [tmp_path]:
        for stray in ".DS_Store", "._a.wav", "._train.csv", "._a.txt":
            (folder / stray).write_bytes(b"\0\5\x16\7\xff")
    before = sorted(tmp_path.rglob("*"))
    corpus = corpus_at(tmp_path, for_keywords=layout == "word_folders")
    assert corpus.layout == layout
    assert list(corpus.made_splits) == ["dev"] * (layout == "babel")
    voices = set()
    for splits in [["train", "dev"], ["test"]] if layout == "babel" else [[s] for s in SPLITS]:
        clips, problems, *_ = load_clips([u for split in splits for u in corpus.splits[split]])
        found = sorted(
            (c.utterance.text, c.samples().tobytes(), c.utterance.speaker) for c in clips
        )
        wanted = sorted(
            (said.text, (said.samples / np.float32(2**15)).tobytes(), said.speaker)
            for split in splits
            for said in spoken[split]
        )
        assert not problems and [own[:2] for own in found] == [own[:2] for own in wanted]
        voices |= {(ours[2], theirs[2]) for ours, theirs in zip(found, wanted, strict=True)}
    assert [len(set(side)) == len(voices) for side in zip(*voices, strict=True)] == [
        has_speakers,
        True,
    ]
    assert sorted(tmp_path.rglob("*")) == before
    assert corpus_at(tmp_path, for_keywords=None).layout == layout


def test_a_table_comes_before_folders_unless_the_layout_is_named(tmp_path):
    write_words(tmp_path, ["a", "b"])
    clips = sorted(path.relative_to(tmp_path) for path in tmp_path.rglob("*.wav"))
    lines(tmp_path / "people.csv", ["file,speaker", *(f"{clip},x" for clip in clips)])
    assert corpus_at(tmp_path, for_keywords=True).layout == "word_folders"
    lines(
        tmp_path / "mine.csv",
        ["file,class", *(f"{c},C{'++' * (i % 2)}" for i, c in enumerate(clips))],
    )
    for layout, words in ("", {"C", "C++"}), ("word_folders", {"a", "b"}):
        assert {u.word for u in scored_at(tmp_path, for_keywords=True, layout=layout)} == words
    with pytest.raises(UserError, match="not a corpus in the kaldi layout"):
        corpus_at(tmp_path, layout="kaldi")
    with pytest.raises(UserError, match="must be one of kaldi, "):
        corpus_at(tmp_path, layout="nemo2")


def test_the_top_folder_comes_before_those_below(tmp_path, spoken):
    librispeech(tmp_path, spoken)
    root = tmp_path / "LibriSpeech"
    assert len(scored_at(root)) == len(spoken["test"])
    assert len(scored_at(next(root.glob("dev-*")))) <= len(spoken["dev"])
    write_manifest(root / "mine.jsonl", [{"audio_filepath": "a.wav", "text": "mine"}])
    assert [u.text for u in scored_at(root)] == ["mine"]


def test_languages_with_their_own_splits_are_not_pooled(tmp_path, spoken):
    for language in "de", "nl":
        sidecars(tmp_path / language, spoken)
    (tmp_path / "de/train/loop").symlink_to(tmp_path)
    corpus = corpus_at(tmp_path)
    assert (corpus.languages, corpus.made_splits) == (("de", "nl"), {})
    assert len(corpus.splits["train"]) == 2 * len(spoken["train"])


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        (["an4_train", "an4_val", "an4_test"], [["an4_train"], ["an4_val"], ["an4_test"]]),
        (["train", "train_sp", "dev", "eval"], [["train"], ["dev"], ["eval"]]),
        (["train", "eval", "test_a", "test_b"], [["train"], ["eval"], ["test_a", "test_b"]]),
    ],
)
def test_splits_are_known_by_their_names(tmp_path, names, wanted):
    for name in names:
        lines(tmp_path / f"{name}.csv", ["path,label", f"{name}.wav,{name}"])
    corpus = corpus_at(tmp_path)
    assert [[u.label for u in corpus.splits[split]] for split in SPLITS] == wanted
    assert any("train_sp.csv is not used" in note for note in corpus.notes) == ("train_sp" in names)


def test_a_manifest_may_state_its_languages(tmp_path):
    rows = [
        {"audio_filepath": f"{i}.wav", "text": "a", "lang": ["de", "nl"][i % 2]} for i in range(40)
    ]
    path = write_manifest(tmp_path / "all.jsonl", rows)
    assert corpus_at(path).languages == ("de", "nl")
    assert {int(u.audio.stem) % 2 for u in scored_at(tmp_path, languages="nl")} == {1}
    with pytest.raises(UserError, match=r"no language fr.*de, nl"):
        corpus_at(path, languages="fr")


def test_common_voice_makes_up_for_empty_splits(tmp_path):
    header, rows = "client_id\tpath\tsentence", [f"{i % 20}\t{i}.mp3\tA" for i in range(100)]
    for name, own in ("validated", rows), ("test", rows[:2]), ("dev", []), ("train", []):
        lines(tmp_path / f"{name}.tsv", [header, *own])
    corpus = corpus_at(tmp_path)
    voices = [{u.speaker for u in corpus.splits[split]} for split in SPLITS]
    assert corpus.made_splits == {"dev": "by speaker"} and voices[2] == {"0", "1"}
    assert sum(map(len, voices)) == len(set.union(*voices)) == 20


def test_a_recording_or_a_transcript_on_its_own_is_still_listed(tmp_path):
    for name in "abc":
        sound(tmp_path / f"{name}.wav", NOISE)
    for name in "a.txt", "b.wav.txt", "d.txt":
        lines(tmp_path / name, [name[0]])
    found = {u.audio.name: u.text for u in scored_at(tmp_path)}
    assert found == {"a.wav": "a", "b.wav": "b", "c.wav": "", "d.wav": "d"}


def test_a_made_split_holds_no_copy_of_training_audio(tmp_path, rng):
    for index in range(120):
        sound(tmp_path / f"{index}.wav", np.roll(NOISE, index % 80))
    path = lines(tmp_path / "all.csv", (f"{index}.wav,a" for index in range(120)))
    sounds = [{int(u.audio.stem) % 80 for u in part} for part in corpus_at(path).splits.values()]
    assert all(sounds) and sum(map(len, sounds)) == 80


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.xlsx", "CSV UTF-8"), ("a.tar.gz", "unpack it"), ("a.wav", "name its directory")],
)
def test_a_file_that_is_no_list_says_what_to_do(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"PK\xff")
    with pytest.raises(UserError, match=message):
        corpus_at(tmp_path / name)
