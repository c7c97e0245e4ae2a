"""Small sets that TFDS itself builds, with the features of the real ones. Needs the tfds extra.

TFDS runs ffmpeg to decode any file but an integer WAV.
"""

import functools
import hashlib
import http.server
import shutil
import sys
import threading

import numpy as np
import pytest
import soundfile
from conftest import RATE, beeps, corpus_at, read_json

from kws_jax import cli
from kws_jax.data import tfds_sets
from kws_jax.data.clips import load_clips
from kws_jax.errors import UserError

tfds = pytest.importorskip("tensorflow_datasets")
tfds.core.utils.gcs_utils._is_gcs_disabled = True
Audio = tfds.features.Audio


def synthesize_pcm(text, clip_id, rate=RATE):
    """The first sample is `clip_id`, since a copy of audio in another split is left out."""
    samples = (beeps(text, rate) * 2**15).astype(np.int16)
    samples[0] = clip_id
    return samples


def define(name, features, splits, example):
    """`example` takes a clip's index in its split, and its index in the whole set."""

    def generate_examples(split):
        start = sum(list(splits.values())[: list(splits).index(split)])
        return ((index, example(index, start + index)) for index in range(splits[split]))

    members = {
        "VERSION": tfds.core.Version("1.0.0"),
        "__module__": __name__,
        "_info": lambda self: tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features)
        ),
        "_split_generators": lambda self, _: {s: generate_examples(s) for s in splits},
        "_generate_examples": lambda self: None,
    }
    type(name, (tfds.core.GeneratorBasedBuilder,), members)


define(
    "BeepCommands",
    {
        "audio": Audio(sample_rate=RATE, dtype=np.int16),
        "label": tfds.features.ClassLabel(names=["ab", "ba", "_unknown_"]),
    },
    {"train": 12, "validation": 3, "test": 6},
    lambda i, clip_id: {"audio": synthesize_pcm(["ab", "ba", "ம"][i % 3], clip_id), "label": i % 3},
)
define(
    "BeepBooks",
    {"speech": Audio(sample_rate=8000), "text": tfds.features.Text(), "speaker_id": np.int64},
    {"train_a": 4, "train_b": 3, "dev_clean": 2, "test_clean": 1, "test_other": 1},
    lambda i, clip_id: {
        "speech": synthesize_pcm("aம", clip_id, 8000).astype(np.int64),
        "text": "Aம!",
        "speaker_id": i,
    },
)
define("NoAudio", {"text": tfds.features.Text()}, {"train": 1}, lambda *_: {"text": "a"})


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    # TFDS reads $TFDS_DATA_DIR only on import.
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))


def test_a_transcribed_set_keeps_its_sound_text_speakers_and_splits(cache):
    corpus = corpus_at("tfds:beep_books")
    assert [len(part) for part in corpus.splits.values()] == [7, 2, 2]
    assert {(u.text, u.speaker) for u in corpus.splits["dev"]} == {("aம", "0"), ("aம", "1")}
    (clip,) = load_clips(corpus.splits["test"][:1]).clips
    np.testing.assert_allclose(clip.samples(), beeps("aம"), atol=1e-3)
    converted = sorted(cache.iterdir())
    chosen = corpus_at("tfds:beep_books", tfds_splits="train_b,dev_clean,test_clean")
    assert [len(part) for part in chosen.splits.values()] == [3, 2, 1]
    assert sorted(cache.iterdir()) == converted


def test_a_labelled_set_trains_a_keyword_model(tmp_path):
    flags = ["--config.data.path=tfds:beep_commands", "--config.train.max_steps=2"]
    assert cli.main(["train", "--config=cnn_kws", f"--workdir={tmp_path / 'run'}", *flags]) == 0
    words = read_json(tmp_path / "run" / "results.json")["test"]["words"]
    assert {word: words[word]["count"] for word in words} == {"ab": 2, "ba": 2, "_unknown_": 2}


def define_file_set(tmp_path, formats, gains):
    """Returns the data.path of a set with one file for each (suffix, subtype) in `formats`."""
    paths = [tmp_path / f"{index}.{suffix}" for index, (suffix, _) in enumerate(formats)]
    for path, (_, subtype), gain in zip(paths, formats, gains, strict=True):
        soundfile.write(path, gain * beeps("ab"), RATE, subtype)
    train_count = len(paths)
    for text in "aa", "bb", "ba":  # For the other three splits.
        paths.append(tmp_path / f"{text}.{formats[0][0]}")
        soundfile.write(paths[-1], beeps(text), RATE, formats[0][1])
    name = f"files_{hashlib.sha256(bytes(tmp_path)).hexdigest()[:8]}"
    define(
        name,
        {"audio": Audio(sample_rate=RATE), "transcription": tfds.features.Text(), "id": np.int64},
        {"train": train_count, "validation": 1, "test": 1, "other": 1},
        lambda i, clip_id: {"audio": str(paths[clip_id]), "transcription": "ab"[i], "id": i},
    )
    return f"tfds:{name}"


def read_training_waveforms(corpus):
    utterances = sorted(corpus.splits["train"], key=lambda utterance: utterance.text)
    return [soundfile.read(utterance.audio)[0] for utterance in utterances]


@pytest.mark.parametrize(
    ("suffix", "subtype", "tolerance"),
    [
        ("wav", "PCM_U8", 2**-6),
        ("wav", "PCM_16", 2**-14),
        ("wav", "PCM_24", 2**-21),
        ("wav", "PCM_32", 2**-21),
        ("wav", "FLOAT", 2**-21),  # As in FLEURS.
        ("flac", "PCM_16", 2**-14),
        ("flac", "PCM_24", 2**-21),
    ],
)
def test_audio_files_keep_their_amplitude(tmp_path, suffix, subtype, tolerance):
    gains = 1, 0.002
    corpus = corpus_at(define_file_set(tmp_path, [(suffix, subtype)] * 2, gains))
    for waveform, gain in zip(read_training_waveforms(corpus), gains, strict=True):
        np.testing.assert_allclose(waveform, gain * beeps("ab"), atol=tolerance)
    assert not any("peak" in note for note in corpus.notes)


def test_mixed_bit_depths_are_scaled_by_clip_and_reported(tmp_path):
    corpus = corpus_at(define_file_set(tmp_path, [("wav", "PCM_16"), ("wav", "FLOAT")], (1, 1)))
    np.testing.assert_allclose(read_training_waveforms(corpus), [beeps("ab")] * 2, atol=2**-14)
    assert any("1 as 16-bit and 1 as 32-bit" in note for note in corpus.notes)


def test_only_files_that_need_ffmpeg_ask_for_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for subtype in "PCM_16", "FLOAT":
        (tmp_path / subtype).mkdir()
    corpus = corpus_at(define_file_set(tmp_path / "PCM_16", [("wav", "PCM_16")], [1]))
    assert len(corpus.splits["train"]) == 1
    with pytest.raises(UserError, match="needs ffmpeg and ffprobe on the PATH"):
        corpus_at(define_file_set(tmp_path / "FLOAT", [("wav", "FLOAT")], [1]))


def test_unused_splits_and_features_are_reported(tmp_path):
    path = define_file_set(tmp_path, [("wav", "PCM_16")] * 2, (1, 0.5))
    assert tfds_sets.read(path.removeprefix("tfds:"), "train,test").notes == (
        "the TFDS splits are test, train",
        "the TFDS split validation (1 clips) is not used: data.tfds_splits omits it",
        "the TFDS split other (1 clips) is not used: it is not train, dev or test",
        "the TFDS features id are not used: only transcription, audio are read",
    )


@pytest.fixture
def librispeech_requests(tmp_path, monkeypatch):
    """Points TFDS's LibriSpeech builder at small archives on loopback, and logs the requests."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path.removeprefix("/").removesuffix(".tar.gz"))
            super().do_GET()

    handler = functools.partial(Handler, directory=tmp_path)
    urls = sys.modules[tfds.builder_cls("librispeech").__module__]._DL_URLS
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        for speaker, split in enumerate(list(urls), 1):
            root = tmp_path / split / "LibriSpeech"
            chapter = root / split / str(speaker) / "1"
            chapter.mkdir(parents=True)
            soundfile.write(chapter / f"{speaker}-1-0.flac", beeps("a" * speaker), RATE)
            (chapter / f"{speaker}-1.trans.txt").write_text(f"{speaker}-1-0 {'A' * speaker}\n")
            (root / "SPEAKERS.TXT").touch()
            (root / "CHAPTERS.TXT").touch()
            shutil.make_archive(str(root.parent), "gztar", root.parent)
            url = f"http://127.0.0.1:{server.server_port}/{split}.tar.gz"
            monkeypatch.setitem(urls, split, url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield requests
        server.shutdown()


def test_librispeech_downloads_only_the_selected_splits(librispeech_requests):
    with pytest.raises(UserError, match="which has: dev_clean"):
        corpus_at("tfds:librispeech", tfds_splits="train_clean100,dev")
    assert librispeech_requests == []
    corpus = corpus_at("tfds:librispeech", tfds_splits="train_clean100,dev_clean,test_clean")
    assert librispeech_requests == ["dev_clean", "test_clean", "train_clean100"]
    assert [u.text for u in corpus.splits["train"]] == ["aaaaa"]
    np.testing.assert_allclose(*read_training_waveforms(corpus), beeps("aaaaa"), atol=2**-14)
    assert sum("data.tfds_splits omits it" in note for note in corpus.notes) == 4
    assert not tfds.builder("librispeech").is_prepared()
    corpus_at("tfds:librispeech", tfds_splits="train_clean100,dev_clean,test_other")
    assert librispeech_requests[3:] == ["test_other"]


def test_a_fully_prepared_librispeech_is_reused(librispeech_requests, tmp_path):
    tfds.builder("librispeech").download_and_prepare()
    shutil.rmtree(tmp_path / "tfds/downloads")
    librispeech_requests.clear()
    corpus = corpus_at("tfds:librispeech")
    assert [len(utterances) for utterances in corpus.splits.values()] == [3, 2, 2]
    assert librispeech_requests == []


@pytest.mark.parametrize(
    ("path", "splits", "message"),
    [
        ("tfds:no_audio", "", "needs an Audio feature"),
        ("tfds:beep_boks", "", "cannot prepare beep_boks"),
        ("tfds:someone:their_set", "", "not of the form"),
        ("tfds:beep_books", "train_c", "which has: train_a"),
    ],
)
def test_a_wrong_set_gets_one_line(path, splits, message):
    with pytest.raises(UserError, match=message) as raised:
        corpus_at(path, tfds_splits=splits)
    assert "\n" not in str(raised.value)
