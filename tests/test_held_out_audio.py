"""Splits keep speakers and copies of audio apart, and intervals cover unseen speakers."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from conftest import corpus_at
from corpus_files import run_for_json, write_noise
from layout_writers import lines

from kws_jax.data.audio_index import AudioIndex, AudioSpan
from kws_jax.data.splits import hold_out_tenth
from kws_jax.data.utterance import SPLITS, Utterance
from kws_jax.errors import UserError
from kws_jax.tasks.accuracy import accuracy_scores
from kws_jax.tasks.error_rates import compute_error_rates


def read_samples_by_split(corpus):
    return [{soundfile.read(u.audio)[0].tobytes() for u in corpus.splits[s]} for s in SPLITS]


def copy_as_flac(path):
    soundfile.write(
        path.with_name(f"copy of {path.stem}.flac"), *soundfile.read(path, dtype="int16")
    )


@pytest.mark.parametrize("split", ["corpus", "random_by_file"])
def test_made_splits_share_no_audio_when_every_clip_has_a_copy(tmp_path, split):
    write_noise(tmp_path, [f"{word}/{index}.wav" for word in "ab" for index in range(15)])
    for path in list(tmp_path.rglob("*.wav")):
        copy_as_flac(path)
    train, dev, test = read_samples_by_split(corpus_at(tmp_path, for_keywords=True, split=split))
    assert train and dev and test and not train & (dev | test)


def test_a_corpus_own_test_audio_is_left_out_of_training(tmp_path):
    write_noise(tmp_path, [f"{s}/{w}/{i}.wav" for s in SPLITS for w in "ab" for i in range(3)])
    shutil.copy(tmp_path / "test/a/0.wav", tmp_path / "train/a/renamed.wav")
    corpus = corpus_at(tmp_path, for_keywords=True)
    assert [len(corpus.splits[split]) for split in SPLITS] == [6, 6, 6]
    assert "1 train utterance left out (the same audio is in dev or test)" in corpus.notes[0]


def test_a_dev_split_that_copies_test_is_made_again(tmp_path):
    write_noise(
        tmp_path, [f"{s}/{w}/{i}.wav" for s in ("train", "test") for w in "ab" for i in range(5)]
    )
    shutil.copytree(tmp_path / "test", tmp_path / "dev")
    _, dev, test = read_samples_by_split(corpus_at(tmp_path, for_keywords=True))
    assert dev and not dev & test


def test_a_corpus_whose_training_audio_is_all_held_out_is_refused(tmp_path):
    write_noise(tmp_path, ["0.wav", "1.wav"])
    for split, names in ("train", "01"), ("dev", "0"), ("test", "1"):
        lines(tmp_path / f"{split}.csv", ["path,text", *(f"{name}.wav,ab" for name in names)])
    with pytest.raises(UserError, match=r"All the training audio .* is also in dev or test"):
        corpus_at(tmp_path)


def test_the_index_matches_a_sample_by_sample_overlap(rng):
    def draw_span():
        start = rng.integers(200)
        return AudioSpan("a", None, start / 8, (start + rng.integers(1, 12)) / 8)

    def list_ticks(span):
        return set(range(round(8 * span.start_seconds), round(8 * span.end_seconds)))

    for _ in range(100):
        spans, query = [draw_span() for _ in range(12)], draw_span()
        shared = list_ticks(query) & set().union(*map(list_ticks, spans))
        expected = len(shared) / 8 > 0.3 or shared == list_ticks(query)
        assert (query in AudioIndex(spans)) == expected
        assert query._replace(content_digest="b") not in AudioIndex(spans)


@pytest.mark.parametrize(("channel", "expected"), [(0, True), (None, True), (1, False)])
def test_another_channel_is_other_audio(channel, expected):
    assert (AudioSpan("a", channel, 0, 1) in AudioIndex([AudioSpan("a", 0, 0, 1)])) == expected


@pytest.mark.parametrize("seed", range(20))
def test_a_made_split_is_near_a_tenth_beside_a_dominant_speaker(seed):
    sizes = {f"{seed}-{index}": size for index, size in enumerate([25, 9, *[6] * 11])}
    utterances = [
        Utterance(Path(f"{speaker}-{index}.wav"), "a", "", speaker=speaker)
        for speaker, size in sizes.items()
        for index in range(size)
    ]
    result = hold_out_tenth(utterances, range(1, 101), by_word=False, corpus_version=2)
    assert result.method == "by speaker" and 6 <= len(result.held_out) <= 12


def test_clips_that_share_their_names_are_still_split(tmp_path):
    names = [f"take{take}/{word}.wav" for take in range(20) for word in ("no", "yes")]
    write_noise(tmp_path, names)
    lines(tmp_path / "all.csv", ["path,label", *(f"{name},{Path(name).stem}" for name in names)])
    assert [len(part) for part in corpus_at(tmp_path, for_keywords=True).splits.values()] == [
        32,
        4,
        4,
    ]


@pytest.fixture
def table(tmp_path):
    write_noise(tmp_path, [f"{index}.wav" for index in range(30)])
    rows = (f"{index}.wav,ab,S{index % 6}" for index in range(30))
    return lines(tmp_path / "all.csv", ["path,text,speaker", *rows])


def test_named_speakers_are_held_out(table):
    splits = run_for_json("inspect", table, "--test-speakers=s1, S2", "--dev-speakers=s5")["splits"]
    names = [splits[split]["speaker_names"] for split in SPLITS]
    assert names == [["s0", "s3", "s4"], ["s5"], ["s1", "s2"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_speakers": "s9"}, "names s9, who is not in .* s0, s1"),
        ({"test_speakers": "s1", "dev_speakers": "S1"}, "both name s1"),
        ({"dev_speakers": "s1", "split": "random_by_file"}, "cannot be used with"),
    ],
)
def test_impossible_held_out_speakers_are_refused(table, options, message):
    with pytest.raises(UserError, match=message):
        corpus_at(table, **options)


def score_accuracy(is_correct, speakers):
    pairs = [("a", "a" if correct else "b") for correct in is_correct]
    return accuracy_scores(pairs, ["a", "b"], speakers)


def test_intervals_cover_the_accuracy_of_the_population(rng):
    """The interval over clips is the control: it ignores the spread between speakers."""
    speakers, covered = [f"s{index // 100}" for index in range(500)], np.zeros(2)
    for _ in range(40):
        is_correct = rng.random(500) < rng.beta(8, 2, 5).repeat(100)
        for index, names in enumerate([speakers, ()]):
            low, high = score_accuracy(is_correct, names)["accuracy_interval"]
            covered[index] += low <= 0.8 <= high
    assert covered[0] >= 35 and covered[1] <= 28


def test_one_speaker_bounds_nothing():
    assert score_accuracy([True] * 80 + [False] * 20, ["anna"] * 100)["accuracy_interval"] == [0, 1]


def test_error_rates_are_given_by_speaker():
    speakers = ["anna"] * 20 + ["bob"] * 20
    scores = compute_error_rates(["ab cd"] * 40, ["ab cd"] * 20 + ["ab xd"] * 20, speakers)
    assert scores["speakers"] == {
        "anna": {"count": 20, "cer": 0, "wer": 0},
        "bob": {"count": 20, "cer": 0.2, "wer": 0.5},
    }
    assert scores["cer_interval"][0] == 0 and scores["cer_interval"][1] > 0.2
