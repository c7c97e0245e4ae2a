"""The digest that recognizes a recording by its decoded samples."""

import numpy as np
import pytest
import soundfile
from audio_writers import encode_audio
from conftest import RATE

from kws_jax.data import decoder
from kws_jax.data.clips import load_clips
from kws_jax.data.recordings import Recordings
from kws_jax.data.utterance import Utterance


def get_content_digests(paths):
    return [recording.content_digest for recording in Recordings().of(paths)]


@pytest.mark.parametrize("seconds", [1, 8, 12])
def test_content_digest_ignores_lossless_container_and_tags(tmp_path, rng, seconds):
    samples = rng.integers(-9000, 9000, seconds * RATE, np.int16)
    formats = {"a.wav": "PCM_16", "b.wav": "PCM_24", "c.flac": "PCM_16", "d.aiff": "PCM_16"}
    for name, subtype in formats.items():
        with soundfile.SoundFile(tmp_path / name, "w", RATE, 1, subtype) as file:
            file.title = name
            file.write(samples)
    soundfile.write(tmp_path / "e.wav", samples / 2**15, RATE, "FLOAT")
    (digest,) = set(get_content_digests(tmp_path.iterdir()))
    assert len(digest) == 32


def test_content_digest_differs_when_only_silence_is_shared(tmp_path, rng):
    for index in range(3):
        samples = np.zeros(10 * RATE)
        samples[2 * RATE : 3 * RATE] = rng.normal(0, 0.1, RATE)
        soundfile.write(tmp_path / f"{index}.wav", samples, RATE)
    assert len(set(get_content_digests(tmp_path.iterdir())) - {""}) == 3


def test_content_digest_is_empty_for_silent_and_unreadable_files(tmp_path):
    soundfile.write(tmp_path / "silent.flac", np.zeros(5 * RATE), RATE)
    (tmp_path / "text.wav").write_text("not audio")
    assert get_content_digests([*tmp_path.iterdir(), tmp_path / "missing.wav"]) == [""] * 3


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        (2, "b86ccddd2ae655aa54f630d1ed70c51c"),
        (5, "526d1d14bd0d7417c144f4c8c97bb865"),
        (12, "56587f4b2d3690f6be22262f9a17e513"),
    ],
)
def test_content_digest_keeps_its_stored_value(tmp_path, seconds, expected):
    """The expected values come from libsndfile's samples, so they hold across decoders."""
    samples = (np.arange(seconds * RATE) ** 2 % 9973).astype(np.int16)
    soundfile.write(tmp_path / "a.flac", samples, RATE)
    encode_audio(tmp_path / "a.m4a", samples / 2**15, RATE, "alac")
    assert get_content_digests(tmp_path.iterdir()) == [expected] * 2


def test_indexing_and_loading_decode_a_short_clip_once(tmp_path, rng, monkeypatch):
    soundfile.write(path := tmp_path / "a.wav", rng.normal(0, 0.1, RATE), RATE)
    open_container, names = decoder.av.open, []

    def record_open(name, *arguments, **options):
        names.append(name)
        return open_container(name, *arguments, **options)

    monkeypatch.setattr(decoder.av, "open", record_open)
    (clip,) = load_clips([Utterance(path, "a", "")]).clips
    np.testing.assert_array_equal(clip.samples(), soundfile.read(path)[0])
    assert len(names) == 1
