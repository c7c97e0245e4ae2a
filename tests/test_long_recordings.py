import tracemalloc

import numpy as np
import soundfile
import soxr
from conftest import RATE, beeps

from kws_jax.data.audio import stream_audio
from kws_jax.inference.pieces import cut_at_pauses


def talk(rng, utterances, longest_pause):
    """(the samples, each utterance's span)."""
    parts, spans = [], []
    for _ in range(utterances):
        parts += [np.zeros(int(rng.uniform(0.6, longest_pause) * RATE))]
        start = sum(map(len, parts))
        parts += [beeps("ab" * rng.integers(1, 12))]
        spans.append((start, start + len(parts[-1])))
    samples = np.concatenate(parts)
    return (samples + rng.normal(0, 1e-3, len(samples))).astype(np.float32), spans


def spans_of(pieces):
    return [(piece.start, piece.start + len(piece.samples)) for piece in pieces]


def test_each_utterance_lies_whole_in_one_piece_however_the_audio_arrives(rng):
    samples, utterances = talk(rng, 30, longest_pause=20)
    pieces = spans_of(cut_at_pauses([samples], 30))
    for start, stop in utterances:
        assert sum(first <= start + 960 and stop - 960 <= last for first, last in pieces) == 1
    assert len(pieces) <= len(utterances)  # Pauses alone are not sent to the network.
    assert spans_of(cut_at_pauses(np.array_split(samples, 777), 30)) == pieces


def test_speech_without_pauses_is_cut_and_none_is_lost():
    samples = beeps("abம" * 100).astype(np.float32)
    pieces = list(cut_at_pauses([samples], 30))
    assert max(len(piece.samples) for piece in pieces) <= 12 * RATE
    np.testing.assert_array_equal(np.concatenate([piece.samples for piece in pieces]), samples)
    assert spans_of(cut_at_pauses([samples], 60)) == [(0, len(samples))]


def test_an_hour_streams_through_a_few_megabytes(rng, tmp_path):
    minute = np.resize(talk(rng, 30, longest_pause=2)[0][::4], 60 * 4000)
    with soundfile.SoundFile(tmp_path / "hour.wav", "w", 4000, 1) as file:
        for _ in range(60):
            file.write(minute)
    tracemalloc.start()
    pieces = cut_at_pauses(stream_audio(tmp_path / "hour.wav", RATE, np.inf), 30)
    last = max(piece.start for piece in pieces)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert last > 3590 * RATE and peak < 3600 * RATE * 4 / 3


def test_streamed_resampling_equals_resampling_at_once(rng, tmp_path):
    samples = rng.normal(0, 0.1, 30 * 44100).astype(np.float32)
    soundfile.write(tmp_path / "long.wav", samples, 44100, "FLOAT")
    blocks = list(stream_audio(tmp_path / "long.wav"))
    assert len(blocks) > 2
    np.testing.assert_allclose(
        np.concatenate(blocks), soxr.resample(samples, 44100, RATE), atol=1e-6
    )
