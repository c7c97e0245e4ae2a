"""Audio as people record it, and as it goes wrong."""

import io

import numpy as np
import pytest
import soundfile
import soxr
from audio_writers import encode_audio
from conftest import RATE, beeps
from layout_writers import sound

from kws_jax.data.audio import BadAudio, Converter, Segment, read_audio, stream_array, stream_pcm
from kws_jax.data.clips import load_clips
from kws_jax.data.utterance import Utterance
from kws_jax.errors import UserError

TONES = beeps("abமab" * 4)


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels", "decibels"),
    [
        ("a.wav", "PCM_U8", 11_025, 1, 20),
        ("a.wav", "PCM_24", 96_000, 2, 60),
        ("a.wav", "PCM_32", 22_050, 1, 60),
        ("a.wav", "DOUBLE", 44_100, 6, 60),
        ("a.wav", "ULAW", 8_000, 1, 30),
        ("a.wav", "IMA_ADPCM", 16_000, 1, 20),
        ("a.flac", "PCM_16", 48_000, 2, 60),
        ("a.mp3", "MPEG_LAYER_III", 32_000, 1, 20),
        ("a.mp3", "MPEG_LAYER_III", 44_100, 2, 20),
        ("a.ogg", "VORBIS", 44_100, 2, 20),
        ("a.ogg", "OPUS", 48_000, 1, 20),
        ("a.sph", "ALAW", 8_000, 2, 30),
        ("a.sph", "PCM_16", 16_000, 1, 60),
    ],
)
def test_each_encoding_gives_the_same_sound(tmp_path, name, subtype, rate, channels, decibels):
    recording = np.stack([soxr.resample(TONES, RATE, rate)] * channels, 1)
    path = sound(tmp_path / name, recording, rate=rate, subtype=subtype)
    whole, part = (Utterance(path, "a", "", *times) for times in [(0, None), (1.2, 0.8)])
    clips = load_clips([whole, part], held_bytes=0).clips
    for clip, wanted in zip(clips, (TONES, TONES[19_200:32_000]), strict=True):
        samples = clip.samples()
        assert len(samples) == clip.sample_count
        error = (samples[: len(wanted)] - wanted)[100:-100]
        assert 20 * np.log10(wanted.std() / error.std()) > decibels


def test_channels_are_averaged_unless_one_is_named(tmp_path):
    path = sound(tmp_path / "a.wav", np.stack([0 * TONES, TONES], 1), subtype="FLOAT")
    for channel, gain in (None, 0.5), (0, 0), (1, 1):
        np.testing.assert_allclose(
            read_audio(path, Segment(channel=channel)), gain * TONES, atol=1e-7
        )
    with pytest.raises(BadAudio, match="only 2 channel"):
        read_audio(path, Segment(channel=2))


@pytest.mark.parametrize(
    "suffix", ["wav", "flac", "mp3", "ogg", "sph", "aiff", "rf64", "w64", "caf", "au"]
)
def test_a_truncated_file_is_noticed(tmp_path, suffix, rng):
    path = sound(tmp_path / f"a.{suffix}", rng.normal(0, 0.1, 8 * RATE))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    early, (problem,), *_ = load_clips([Utterance(path, "a", "", 0, t) for t in (1, None)])
    assert (len(early), problem.reason) == (1, "truncated audio")


def test_an_mp3_is_read_whole_with_or_without_its_length(tmp_path, rng):
    fading = rng.normal(0, 0.1, 25 * 44_100) * (np.arange(25 * 44_100) < 44_100)
    path = sound(tmp_path / "a.mp3", fading + np.resize(TONES, len(fading)), rate=44_100)
    expected = soundfile.read(path)[0]
    np.testing.assert_allclose(read_audio(path, sample_rate=44_100), expected, atol=1e-5)
    saved = path.read_bytes()
    path.write_bytes(saved[saved.index(b"\xff\xfb", 100) :])
    encoder_delay = 1105  # Only the deleted Xing frame states it.
    samples = read_audio(path, sample_rate=44_100)[encoder_delay:]
    np.testing.assert_allclose(samples[: len(expected)], expected, atol=1e-5)


def test_a_wav_that_was_written_to_a_pipe_is_whole(tmp_path):
    saved = bytearray((path := sound(tmp_path / "a.wav", TONES)).read_bytes())
    saved[4:8] = saved[40:44] = b"\xff" * 4
    path.write_bytes(saved)
    assert len(read_audio(path)) == len(TONES)


def test_integer_and_channels_first_arrays_give_the_same_samples():
    for form in (TONES * 2**15).astype(np.int16), np.stack([TONES] * 2), list(TONES):
        np.testing.assert_allclose(np.concatenate([*stream_array(form, RATE)]), TONES, atol=1e-4)


@pytest.mark.parametrize(
    ("samples", "rate", "message"),
    [
        ([], RATE, "empty"),
        ([0.1, np.nan], RATE, "NaN"),
        ("a.wav", RATE, "array"),
        ([1000, -1000], RATE, "not 1-D int64"),
        ([0.1], 16, "sample rate"),
        (np.zeros(301_000), 1000, "limit is 300 s"),
    ],
)
def test_bad_arrays_are_refused(samples, rate, message):
    with pytest.raises(UserError, match=message):
        list(stream_array(samples, rate))


def convert_array(samples):
    return np.concatenate(list(stream_array(samples, RATE)))


def convert_stream(samples, chunk_frames=160):
    converter = Converter(RATE, RATE)
    chunks = np.split(samples, range(chunk_frames, len(samples), chunk_frames))
    return np.concatenate([*map(converter, chunks), converter.rest()])


@pytest.fixture(params=["array", "stream", "file"])
def convert(request, tmp_path):
    def convert_file(samples):
        subtype = "PCM_32" if samples.dtype == np.int32 else "FLOAT"
        return read_audio(sound(tmp_path / "a.wav", samples, subtype=subtype))

    return {"array": convert_array, "stream": convert_stream, "file": convert_file}[request.param]


@pytest.mark.parametrize("gains", [(1, -1), (0.4, -1), (1, 1, -1, -1)])
def test_inverted_channels_are_averaged_in_phase(convert, gains):
    expected = TONES * np.abs(gains).mean()
    np.testing.assert_allclose(convert(np.outer(TONES, gains)), expected, atol=1e-6)


def test_independent_channels_and_opposite_offsets_are_not_inverted(convert, rng):
    for stereo in (
        rng.normal(0, 0.1, (RATE, 2)),
        np.outer(TONES, [0.1, 0.1]) + np.array([0.3, -0.3]),
    ):
        np.testing.assert_allclose(convert(stereo), stereo.mean(1), atol=1e-6)


def test_floats_at_int16_scale_are_refused(convert):
    with pytest.raises(BadAudio, match="range -1 to 1"):
        convert(TONES * 2**15)
    np.testing.assert_allclose(
        convert(overshooting := 2 * TONES / TONES.max()), overshooting, atol=1e-6
    )


def test_int16_values_in_int32_are_refused(convert):
    with pytest.raises(BadAudio, match="-32768 to 32767"):
        convert((TONES * 2**15).astype(np.int32))


def test_int32_audio_may_be_silent_or_start_quietly(convert, rng):
    silence, hiss = np.zeros(12 * RATE, np.int32), rng.integers(-99, 99, RATE, np.int32)
    speech = (TONES * 2**31).astype(np.int32)
    for samples in silence, hiss << 8, np.concatenate([silence, hiss, speech, hiss]):
        np.testing.assert_allclose(convert(samples), samples / 2**31, atol=1e-7)


def test_an_endless_stream_of_int16_values_in_int32_is_refused():
    converter, second = Converter(RATE, RATE), (TONES[:RATE] * 2**15).astype(np.int32)
    for _ in range(10):
        converter(second)
    with pytest.raises(BadAudio, match="int16 range"):
        converter(second)


@pytest.mark.parametrize(
    ("container_format", "codec"),
    [
        ("mp3", "libmp3lame"),
        ("adts", "aac"),
        ("mp4", "aac"),
        ("mpegts", "aac"),
        ("webm", "libopus"),
        ("ogg", "libopus"),
        ("flac", "flac"),
        ("wav", "pcm_s16le"),
        ("aiff", "pcm_s16be"),
        ("caf", "pcm_s16le"),
    ],
)
def test_a_container_on_standard_input_is_refused(tmp_path, container_format, codec):
    path = encode_audio(tmp_path / "a", TONES, RATE, codec, container_format)
    with pytest.raises(UserError, match="not raw PCM"):
        next(stream_pcm(io.BytesIO(path.read_bytes()), 1))


@pytest.mark.parametrize("offset", [0, 1001])
def test_an_untagged_mp3_on_standard_input_is_refused(tmp_path, offset):
    encoded = sound(tmp_path / "a.mp3", TONES).read_bytes()
    with pytest.raises(UserError, match="not raw PCM"):
        next(stream_pcm(io.BytesIO(encoded[offset:]), 1))


def test_raw_pcm_is_not_mistaken_for_a_container(rng):
    signals = [np.zeros(RATE), np.full(RATE, -1), rng.normal(0, 3, RATE), TONES * 2**15, TONES[:0]]
    for prefix in b"", b"\xff\xfb\x90\x00", b"\xff\xf1\x60\x40":  # MP3's and AAC's sync words.
        for signal in signals:
            pcm = prefix + signal.astype("<i2").tobytes()
            assert np.concatenate(list(stream_pcm(io.BytesIO(pcm), 1))).tobytes() == pcm
