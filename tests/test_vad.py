import numpy as np
import pytest
import scipy
from conftest import RATE, STORED_RUNS, beeps

import kws_jax
from kws_jax.data.clips import load_clips
from kws_jax.data.corpus import Source, read_corpus
from kws_jax.inference.pieces import cut_at_pauses


def synthesize_hum(count, hertz, harmonic_count):
    phases = 2 * np.pi * hertz * np.arange(count) / RATE
    return sum(np.sin(order * phases + order) / order for order in range(1, harmonic_count + 1))


def synthesize_vowel(count):
    pulses = scipy.signal.sawtooth(2 * np.pi * np.cumsum(np.linspace(135, 130, count)) / RATE)
    return scipy.signal.lfilter(*scipy.signal.iirpeak(700, 5, RATE), pulses)


NOISES = {
    "zeros": lambda count, rng: np.zeros(count),
    "constant": lambda count, rng: np.ones(count),
    "hiss": lambda count, rng: rng.normal(size=count),
    "offset_hiss": lambda count, rng: rng.normal(30, size=count),
    "rumble": lambda count, rng: scipy.signal.lfilter([0.1], [1, -0.99], rng.normal(size=count)),
    "hum": lambda count, rng: synthesize_hum(count, 60, 5) + rng.normal(0, 0.1, count),
    "buzz": lambda count, rng: synthesize_hum(count, 50.05, 60),
}


@pytest.fixture(scope="module")
def utterances():
    return [clip.samples() for clip in load_clips(read_corpus(Source()).splits["dev"][:6]).clips]


def find_spans(samples, whole_seconds=30):
    pieces = cut_at_pauses([samples.astype(np.float32)], whole_seconds)
    return [(piece.start, piece.start + len(piece.samples)) for piece in pieces]


@pytest.mark.parametrize("noise", NOISES)
def test_stationary_noise_of_any_length_has_no_pieces(noise, rng):
    for seconds in 0.001, 0.05, 0.11, 0.3, 0.5, 2, 31:
        assert find_spans(0.01 * NOISES[noise](round(seconds * RATE), rng)) == [], seconds


@pytest.mark.parametrize("seconds", [0.5, 5, 40])
def test_hiss_between_digital_silences_has_no_pieces(seconds, rng):
    assert find_spans(np.pad(rng.normal(0, 0.01, round(seconds * RATE)), RATE // 2)) == []


def test_recognizer_transcribes_silence_as_nothing(utterances, rng):
    model = kws_jax.load(STORED_RUNS / "vgg_recogniser")
    recordings = [np.zeros(RATE), rng.normal(0, 1e-3, RATE // 2), utterances[0]]
    zeros, hiss, speech = model.predict_details(recordings, RATE, model.task.languages[0])
    assert zeros == hiss == {"text": "", "words": []}
    assert speech["words"]


@pytest.mark.parametrize("gain", [1, 1e-4])
def test_tightly_cut_speech_is_kept_whole_at_any_gain(utterances, gain):
    for utterance in utterances:
        loud_indices = np.flatnonzero(np.abs(utterance) > 0.3 * np.abs(utterance).max())
        samples = gain * utterance[loud_indices[0] : loud_indices[-1]]
        assert find_spans(samples) == [(0, len(samples))]


@pytest.mark.parametrize("seconds", [0.08, 0.2, 0.4, 1.5])
def test_stationary_vowel_is_kept_alone_and_between_pauses(seconds):
    count = round(seconds * RATE)
    vowel = synthesize_vowel(count)
    assert find_spans(0.1 * vowel) == [(0, count)]
    ((start, stop),) = find_spans(np.pad(0.1 * vowel, RATE))
    assert start <= RATE and stop >= RATE + count


def test_sustained_vowel_beside_a_louder_sound_is_not_a_pause():
    samples = 0.1 * synthesize_vowel(RATE)
    samples[-RATE // 4 :] *= 4
    assert find_spans(samples) == [(0, RATE)]


def test_speech_in_loud_noise_is_kept(utterances, rng):
    for utterance in utterances:
        samples = np.pad(utterance, RATE) + rng.normal(
            0, utterance.std(), len(utterance) + 2 * RATE
        )
        energies = np.square(np.pad(utterance, RATE))
        kept_energy = sum(energies[start:stop].sum() for start, stop in find_spans(samples))
        assert kept_energy > 0.95 * energies.sum()


@pytest.mark.parametrize("whole_seconds", [1, 300])
@pytest.mark.parametrize(("noise_level", "offset"), [(0, 0), (1e-3, 0), (1e-3, 0.2)])
def test_joined_utterances_give_the_pieces_that_they_give_singly(
    utterances, whole_seconds, noise_level, offset, rng
):
    parts, expected = [rng.normal(0, noise_level, 2 * RATE)], []
    for utterance in utterances * 3:
        expected += list(np.array(find_spans(utterance)) + sum(map(len, parts)))
        parts += [utterance, rng.normal(0, noise_level, RATE // 2)]
    actual = find_spans(np.concatenate(parts) + offset, whole_seconds)
    np.testing.assert_allclose(actual, expected, atol=0.08 * RATE)


def test_hiss_between_digital_silence_and_speech_is_removed(rng):
    speech = np.pad(beeps("abab"), 2 * RATE)
    ((start, stop),) = find_spans(np.pad(speech + rng.normal(0, 3e-3, len(speech)), RATE))
    assert 2.7 * RATE < start < 3 * RATE
    assert len(speech) - RATE < stop < len(speech) - 0.7 * RATE


def test_hiss_louder_than_the_gaps_in_the_speech_is_removed(rng):
    speech, hiss = beeps("abab" * 3), rng.normal(0, 3e-3, RATE // 2)
    ((start, stop),) = find_spans(np.concatenate([hiss, speech, hiss]))
    assert (start, stop) == pytest.approx((len(hiss), len(hiss) + len(speech)), abs=0.1 * RATE)


def test_leading_silence_shifts_word_times_by_its_length(utterances):
    model = kws_jax.load(STORED_RUNS / "vgg_recogniser")
    recordings = [np.pad(utterances[0], (seconds * RATE, RATE)) for seconds in (1, 3, 40)]
    expected, *shifted = model.predict_details(recordings, RATE, model.task.languages[0])
    assert expected["words"]
    for shift, actual in zip((2, 39), shifted, strict=True):
        assert actual["text"] == expected["text"]
        starts = [word["start"] - shift for word in actual["words"]]
        assert starts == pytest.approx([word["start"] for word in expected["words"]], abs=0.011)
