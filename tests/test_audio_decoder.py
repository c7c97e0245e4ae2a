"""Containers and codecs: exact segments, wrong headers, and what FFmpeg may open."""

import functools
import os
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile
from audio_writers import encode_audio
from conftest import RATE, beeps
from layout_writers import sound

import kws_jax
from kws_jax.data import decoder
from kws_jax.data.audio import BadAudio, Segment, read_audio

TONES = np.round(np.resize(beeps("abமab"), 3 * RATE) * 2**15) / 2**15
FRAGMENTED = {"movflags": "frag_keyframe+empty_moov", "frag_duration": "1000000"}


def use_ffmpeg(codec, rate=RATE, **options):
    return functools.partial(encode_audio, rate=rate, codec=codec, options=options)


def write_chained_ogg(path, samples, subtype="VORBIS"):
    links = [sound(path, half, subtype=subtype).read_bytes() for half in np.split(samples, 2)]
    path.write_bytes(b"".join(links))
    return path


def write_piped_flac(path, samples):
    encoded = bytearray(sound(path, samples).read_bytes())
    encoded[22:42] = bytes(20)  # STREAMINFO's sample count and MD5.
    path.write_bytes(encoded)
    return path


def write_wav_stating(path, samples, stated_frames):
    encoded = bytearray(sound(path, samples).read_bytes())
    struct.pack_into("<I", encoded, 4, 36 + 2 * stated_frames)
    struct.pack_into("<I", encoded, 40, 2 * stated_frames)
    path.write_bytes(encoded)
    return path


# By file name: the writer, and the tolerance. Opus's state converges without becoming identical.
WRITERS = {
    "pcm.wav": (sound, 0),
    "adpcm.wav": (functools.partial(sound, subtype="IMA_ADPCM"), 0),
    "stale.wav": (functools.partial(write_wav_stating, stated_frames=RATE), 0),
    "a.sph": (functools.partial(sound, subtype="ULAW"), 0),
    "a.flac": (sound, 0),
    "piped.flac": (write_piped_flac, 0),
    "a.mp3": (sound, 0),
    "no_length.mp3": (use_ffmpeg("libmp3lame", 44_100, write_xing="0"), 0),
    "vorbis.ogg": (sound, 0),
    "chained.ogg": (write_chained_ogg, 0),
    "chained_opus.ogg": (functools.partial(write_chained_ogg, subtype="OPUS"), 0),
    "opus.ogg": (functools.partial(sound, subtype="OPUS"), 1e-3),
    "a.m4a": (use_ffmpeg("aac", 44_100), 0),
    "alac.m4a": (use_ffmpeg("alac"), 0),
    "fragmented.mp4": (use_ffmpeg("aac", **FRAGMENTED), 0),
    "a.aac": (use_ffmpeg("aac"), 0),
    "a.webm": (use_ffmpeg("libopus"), 1e-3),
    "no_duration.webm": (use_ffmpeg("libopus", 48_000, live="1"), 1e-3),
    "flac.mka": (use_ffmpeg("flac", 44_100), 0),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_is_read_whole_and_a_segment_equals_its_slice(tmp_path, rng, name):
    write, tolerance = WRITERS[name]
    rate = getattr(write, "keywords", {}).get("rate", RATE)
    envelope = np.repeat(rng.uniform(0.1, 1, 120) ** 3, rate // 10)
    source = envelope * rng.normal(0, 0.1, 12 * rate)
    path = write(tmp_path / name, source)
    whole = read_audio(path, sample_rate=rate)
    assert 0 <= len(whole) - len(source) < 0.15 * rate  # Some encoders pad.
    assert whole.std() == pytest.approx(source.std(), rel=0.3)
    for start in [rate // 2, rate + 1, *rng.integers(rate, 11 * rate, 6), len(whole) - rate]:
        segment = read_audio(path, Segment(start / rate, 1), rate)
        np.testing.assert_allclose(segment, whole[start : start + rate], rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", ["a.flac", "a.mp3", "opus.ogg", "a.m4a", "a.webm"])
def test_a_late_segment_is_decoded_without_the_audio_before_it(tmp_path, monkeypatch, name):
    path = WRITERS[name][0](
        tmp_path / name, np.resize(TONES, 30 * 44_100 if name == "a.m4a" else 30 * RATE)
    )
    probe = decoder.probe_audio(path)
    decode_frames, durations = decoder._decode_frames, []

    def record_frames(*arguments, **options):
        for frame in decode_frames(*arguments, **options):
            durations.append(frame.samples / frame.rate)
            yield frame

    monkeypatch.setattr(decoder, "_decode_frames", record_frames)
    read_audio(path, Segment(25, 1), probe=probe)
    assert 1 <= sum(durations) < 3


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.m4a", "aac", {}), ("a.webm", "libopus", {}), ("b.webm", "libopus", {"live": "1"})],
)
def test_phone_and_browser_recordings_are_read_whatever_their_suffix(
    tmp_path, name, codec, options
):
    path = encode_audio(tmp_path / name, TONES, RATE, codec, options=options)
    samples = read_audio(path.rename(tmp_path / "misnamed.wav"))
    assert len(samples) == len(TONES) and np.corrcoef(samples, TONES)[0, 1] > 0.95


def test_opus_matches_the_reference_decoder_up_to_its_nyquist_frequency():
    path = Path(kws_jax.__file__).parent / "data/builtin/commands/dev.opus"
    expected = soundfile.read(path, frames=5 * RATE)[0]
    spectra = np.abs(np.fft.rfft([read_audio(path, Segment(0, 5)), expected]))
    actual_top, expected_top = np.linalg.norm(spectra[:, -2500:], axis=1)  # 7.5 to 8 kHz.
    assert actual_top == pytest.approx(expected_top, rel=0.05)


@pytest.mark.parametrize("stated_frames", [0, RATE, 3 * RATE + 70 * RATE // 1000])
def test_a_wav_with_a_wrong_size_is_read_whole(tmp_path, stated_frames):
    path = write_wav_stating(tmp_path / "a.wav", TONES, stated_frames)
    np.testing.assert_array_equal(read_audio(path), TONES)


@pytest.mark.parametrize("prefix", [b"LIST", b"id3 ", b"_PMX"])
def test_a_chunk_after_the_audio_is_not_decoded(tmp_path, prefix):
    path = sound(tmp_path / "a.wav", TONES)
    path.write_bytes(path.read_bytes() + struct.pack("<4sI", prefix, 1000) + b"x" * 1000)
    np.testing.assert_array_equal(read_audio(path), TONES)


def test_a_flac_without_a_sample_count_is_read(tmp_path):
    np.testing.assert_array_equal(read_audio(write_piped_flac(tmp_path / "a.flac", TONES)), TONES)


@pytest.mark.parametrize(
    ("name", "second_options"),
    [
        ("a.wav", {}),
        ("a.ogg", {"rate": 8000}),
        ("a.ogg", {"subtype": "OPUS"}),
        ("a.mp3", {"rate": 8000}),
    ],
)
def test_incompatible_concatenated_files_are_refused(tmp_path, name, second_options):
    parts = [
        sound(tmp_path / name, TONES, **options).read_bytes() for options in ({}, second_options)
    ]
    (tmp_path / name).write_bytes(b"".join(parts))
    with pytest.raises(BadAudio):
        read_audio(tmp_path / name)


@pytest.mark.parametrize(
    ("seconds", "trailer"),
    [(3, b""), (12, b""), (12, b"TAG" + bytes(125))],
    ids=["short", "long", "id3v1"],
)
def test_concatenated_mp3s_with_tags_are_read_whole(tmp_path, seconds, trailer):
    path = encode_audio(tmp_path / "a.mp3", np.resize(TONES, seconds * RATE), RATE, "libmp3lame")
    path.write_bytes(2 * (path.read_bytes() + trailer))
    whole = read_audio(path)
    assert len(whole) / RATE == pytest.approx(2 * seconds, abs=0.25)
    np.testing.assert_array_equal(
        read_audio(path, Segment(seconds + 2)), whole[(seconds + 2) * RATE :]
    )


@pytest.mark.parametrize("seconds", [3, 12])
@pytest.mark.parametrize("name", ["a.flac", "a.mp3", "vorbis.ogg", "a.webm"])
def test_a_file_that_lost_its_end_or_middle_is_refused(tmp_path, rng, name, seconds):
    path = WRITERS[name][0](tmp_path / name, rng.normal(0, 0.1, seconds * RATE))
    encoded = path.read_bytes()
    half = len(encoded) // 2
    for damaged in encoded[:half], encoded[:half] + encoded[half * 3 // 2 :]:
        path.write_bytes(damaged)
        with pytest.raises(BadAudio):
            read_audio(path)


@pytest.mark.parametrize("name", ["concat:a.wav", "file:a.wav", "subfile:a.wav", "%d ?#.wav"])
def test_a_file_name_never_selects_a_protocol(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    sound(tmp_path / "a.wav", -TONES)
    sound(tmp_path / name, TONES)
    np.testing.assert_array_equal(read_audio(Path(name)), TONES)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.wav", "ffconcat version 1.0\nfile a.mp3\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\na.mp3\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_is_never_followed(tmp_path, name, text):
    sound(tmp_path / "a.mp3", TONES)
    (tmp_path / name).write_text(text)
    with pytest.raises(BadAudio, match="no supported format"):
        read_audio(tmp_path / name)


def test_a_named_pipe_is_refused_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "a.wav")
    with pytest.raises(BadAudio, match="not a regular file"):
        read_audio(tmp_path / "a.wav")


def test_g721_in_wav_is_refused_instead_of_distorted(tmp_path):
    with pytest.raises(BadAudio, match=r"G\.721"):
        read_audio(sound(tmp_path / "call.wav", TONES, subtype="G721_32"))
