"""Word folders, their splits, the protocols, and clips of any length."""

import collections
import dataclasses
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import soundfile
from conftest import RATE, beeps, corpus_at, scored_at, write_manifest, write_words

from kws_jax.data.background import read_noise
from kws_jax.data.clips import load_clips
from kws_jax.data.cropping import fitting_window_seconds, word_start
from kws_jax.data.keyword_protocol import load_keyword_split, protocol_name
from kws_jax.data.splits import hold_out_tenth, split_randomly_by_file
from kws_jax.data.utterance import SPLITS, Utterance
from kws_jax.data.vocabulary import SILENCE, UNKNOWN, Vocabulary
from kws_jax.errors import UserError

TEN = "yes,no,up,down,left,right,on,off,stop,go"


def keywords_at(path, **choices):
    return corpus_at(path, for_keywords=True, **choices)


def names(utterances):
    return sorted(f"{u.word}/{u.audio.stem}" for u in utterances)


def test_word_folders_as_people_have_them(tmp_path):
    decomposed = unicodedata.normalize("NFD", "Bật đèn")
    write_words(tmp_path, {decomposed: "a", "C++": "b", "C#": "ab", "train": "ba"}, clips=9)
    write_words(tmp_path, {"_background_noise_": "a", "__MACOSX": "a", ".git": "a"}, clips=1)
    (tmp_path / "C#" / "day 2").mkdir()
    soundfile.write(tmp_path / "C#" / "day 2" / "LOUD.FLAC", beeps("ab", 44100), 44100)
    for stray in "C#/.DS_Store", "C#/._0.wav", "C#/notes.txt", "C++/phone.m4a", "README.md":
        (tmp_path / stray).write_text("x")
    corpus = keywords_at(tmp_path)
    found = [u for split in SPLITS for u in corpus.splits[split]]
    assert collections.Counter(u.word for u in found) == {
        "Bật đèn": 9,
        "C++": 10,
        "C#": 10,
        "train": 9,
    }
    assert [problem.utterance.audio.name for problem in load_clips(found).problems] == ["phone.m4a"]
    assert corpus.noise == (tmp_path / "_background_noise_" / "0.wav",)
    assert all(len({u.word for u in corpus.splits[split]}) == 4 for split in SPLITS)


def test_words_under_split_folders_keep_their_splits(tmp_path):
    write_words(tmp_path / "Train", {"Yes": "a", "no": "b"})
    write_words(tmp_path / "test", {"yes": "a", "NO": "b"}, clips=2)
    corpus = keywords_at(tmp_path)
    assert list(corpus.made_splits) == ["dev"] and len(corpus.splits["test"]) == 4
    vocabulary = Vocabulary.learn((u.word for u in corpus.splits["train"]), "", None)
    assert {vocabulary.name(u.word) for u in corpus.splits["test"]} == {"Yes", "no"}


def test_a_recogniser_never_takes_a_folders_name_for_a_transcript(tmp_path):
    with pytest.raises(UserError, match="needs a keyword config"):
        corpus_at(write_words(tmp_path, {"wavs": "ab"}))


def test_a_manifest_gives_labels_as_they_are_spelt(tmp_path):
    labels = "C++", 0, " Hey  You "
    rows = [{"audio_filepath": f"{i}.wav", "Label": label} for i, label in enumerate(labels)]
    assert [u.word for u in scored_at(write_manifest(tmp_path / "m.jsonl", rows))] == [
        "C++",
        "0",
        "Hey You",
    ]


@pytest.mark.parametrize(
    "saved",
    [
        "a/0.wav\nb/1.wav\n",
        "\ufeff.\\A\\0.WAV\r\n\r\n b\\1.flac \r\n",
        'Test clips\n"/home/me/words/a/0.wav"\nb/1\ngone/0.wav',
    ],
)
def test_the_official_lists_are_followed_however_they_are_saved(tmp_path, saved):
    write_words(tmp_path, "ab", clips=4)
    (tmp_path / "Testing_List.txt").write_bytes(saved.encode())
    (tmp_path / "validation_list.txt").write_text("a/3.wav")
    corpus = keywords_at(tmp_path)
    assert (names(corpus.splits["test"]), names(corpus.splits["dev"])) == (["a/0", "b/1"], ["a/3"])
    assert len(corpus.splits["train"]) == 5 and corpus.test_source == "testing_list.txt"
    assert bool(corpus.notes) == ("gone" in saved)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"0.wav", "names none"),
        (b"a/3.wav", "in both lists"),
        ("a/0".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_wrong_list_names_the_cause(tmp_path, saved, message):
    write_words(tmp_path, "ab", clips=4)
    (tmp_path / "testing_list.txt").write_bytes(saved)
    (tmp_path / "validation_list.txt").write_text("a/3.wav")
    with pytest.raises(UserError, match=message):
        keywords_at(tmp_path)


@pytest.mark.parametrize("speakers", [4, 6, 30])
def test_made_splits_keep_speakers_apart_wherever_the_corpus_lies(tmp_path, speakers):
    corpus = keywords_at(write_words(tmp_path / "here", "ab", clips=60, speakers=speakers))
    voices = [{u.speaker for u in corpus.splits[split]} for split in SPLITS]
    assert all(voices) and sum(map(len, voices)) == speakers
    before = corpus.fingerprint()
    assert keywords_at(shutil.move(tmp_path / "here", tmp_path / "there")).fingerprint() == before


def invented(count, word, speaker):
    return [Utterance(Path(f"{i}.wav"), word(i), "", speaker=speaker(i)) for i in range(count)]


@pytest.mark.parametrize("lone_speaker", range(12))
def test_a_word_that_one_speaker_says_stays_in_training(lone_speaker):
    utterances = invented(
        120, lambda i: "rare" if i == lone_speaker else "a", lambda i: f"{i % 12}"
    )
    rest, part, how = hold_out_tenth(utterances, range(1, 121), by_word=True, corpus_version=2)
    assert part and how == "by speaker" and "rare" in {u.word for u in rest}


def test_the_papers_split_is_70_15_15_and_mixes_speakers():
    splits = split_randomly_by_file(invented(5000, lambda i: f"{i % 30}", lambda i: f"{i % 50}"))
    assert [len(splits[s]) / 5000 for s in SPLITS] == pytest.approx([0.7, 0.15, 0.15], abs=0.02)
    assert {u.speaker for u in splits["test"]} == {u.speaker for u in splits["train"]}


def test_vocabulary_choices():
    spoken = ["go"] * 4 + ["Go", "up", "up", "no", "no", "no"]
    assert Vocabulary.learn(spoken, "", None).words == ("go", "no", "up")
    assert Vocabulary.learn(spoken, "", 2).words == ("go", "no")
    assert Vocabulary.learn(spoken, "UP, go,", None).words == ("go", "up", UNKNOWN, SILENCE)
    assert Vocabulary.learn(["go"] * 2, "go", None).words == ("go", SILENCE)
    with pytest.raises(UserError, match="needs two words"):
        Vocabulary.learn(["go"] * 2, "", None)
    with pytest.raises(UserError, match="as transcripts do"):
        Vocabulary.learn(["go up", "go on", "no"], "", None)


@pytest.fixture(scope="module")
def commands():
    return keywords_at("")


@pytest.mark.parametrize(
    ("words", "size", "name", "unknown", "silence", "left_out"),
    [
        ("", None, "30-word", 0, 0, 0),
        ("", 4, "4-word", 0, 0, 26 * 8),
        ("yes,no", None, "2-word with unknown and silence", 28 * 8, 8, 0),
        (TEN, None, "12-class", 8, 8, 19 * 8),
    ],
)
def test_protocols(commands, words, size, name, unknown, silence, left_out):
    vocabulary = Vocabulary.learn((u.word for u in commands.splits["train"]), words, size)
    split = load_keyword_split(
        commands,
        "test",
        vocabulary,
        only_its_words=bool(size),
        sample_rate=RATE,
        window_samples=RATE,
    )
    counts = collections.Counter(vocabulary.name(clip.utterance.word) for clip in split.clips)
    assert (counts.pop(UNKNOWN, 0), counts.pop(SILENCE, 0)) == (unknown, silence)
    assert counts == dict.fromkeys(vocabulary.keywords, 8)
    assert (split.left_out, split.generated) == (left_out, silence)
    assert protocol_name(commands, vocabulary) == f"custom, {name}"


@pytest.mark.parametrize(
    ("dev", "test", "words", "name"),
    [
        (6798, 6835, 30, "Speech Commands v0.01, 30-word"),
        (9981, 11005, 35, "Speech Commands v0.02, 35-word"),
        (9981, 11004, 35, "custom, 35-word"),
    ],
)
def test_only_the_whole_official_data_gets_the_standard_name(commands, dev, test, words, name):
    counts = {"dev": dev, "test": test}
    corpus = dataclasses.replace(commands, listed_counts=counts, test_source="testing_list.txt")
    assert protocol_name(corpus, Vocabulary(tuple(map(str, range(words))))) == name


def test_each_split_hears_its_own_stretch_of_noise(tmp_path):
    soundfile.write(tmp_path / "ramp.wav", np.linspace(0, 1, 5 * RATE), RATE, "FLOAT")
    train, dev, test = (read_noise([tmp_path / "ramp.wav"], split, RATE) for split in SPLITS)
    assert train.max() < dev.min() and dev.max() < test.min()


@pytest.mark.parametrize("seed", range(20))
def test_a_long_clip_keeps_its_word(commands, seed):
    rng = np.random.default_rng(seed)
    utterance = commands.splits["train"][rng.integers(1000)]
    word = load_clips([utterance]).clips[0].samples()[1600:-1600] * rng.uniform(0.05, 0.5)
    length = rng.integers(3 * RATE, 8 * RATE)
    at = rng.choice([0, rng.integers(length - len(word)), length - len(word)])
    hum = 0.2 + 0.1 * np.sin(2 * np.pi * 50 / RATE * np.arange(length))
    clip = hum * (seed % 2) + rng.normal(0, word.std() / 6, length)
    clip[at : at + len(word)] += word
    knock = (at + length // 2) % (length - 300)
    clip[knock : knock + 300] += rng.normal(0, 0.5, 300)
    start = word_start(clip, RATE, RATE)
    assert start <= at and at + len(word) <= start + RATE


def test_a_cropped_clip_is_the_same_from_memory_and_from_disk(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.pad(beeps("ab"), (3 * RATE, 500)), RATE)
    utterances = [Utterance(tmp_path / "a.wav", "ab", "")]
    kept, reread = (load_clips(utterances, RATE, RATE, size).clips[0] for size in (2**30, 0))
    np.testing.assert_array_equal(kept.samples(), reread.samples())
    assert np.square(kept.samples()).sum() == pytest.approx(np.square(beeps("ab")).sum(), rel=1e-3)


@pytest.mark.parametrize(("text", "seconds"), [("ab", 1), ("ab" * 4, 1.5), ("ab" * 30, 5)])
def test_the_window_grows_with_the_speech_and_not_with_the_silence(text, seconds):
    clips = [np.pad(beeps(text), (before, 2 * RATE)) for before in (0, RATE)]
    assert fitting_window_seconds(clips, RATE) == seconds


def test_a_detectors_window_leaves_a_long_word_room_to_slide():
    clips = [beeps("ababa")]
    assert [fitting_window_seconds(clips, RATE, own) for own in (False, True)] == [1, 1.25]
