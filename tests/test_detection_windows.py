"""What a detector trains on, with tones for words, so that a window says what it holds."""

from pathlib import Path

import numpy as np
import pytest
from conftest import RATE

from kws_jax.data import detection_windows
from kws_jax.data.batch import Example
from kws_jax.data.clips import Clip
from kws_jax.data.detection_windows import DetectionWindows, negative_clip
from kws_jax.data.made_up_talk import MOST_OF_A_KEYWORD, MadeUpTalk
from kws_jax.data.negatives import Tape
from kws_jax.data.utterance import Utterance
from kws_jax.data.vocabulary import SILENCE, UNKNOWN, Vocabulary

VOCABULARY = Vocabulary(("up", UNKNOWN, SILENCE))
WORD_SAMPLES = RATE // 2


def tone(hertz, count):
    return np.sin(2 * np.pi * hertz * np.arange(count) / RATE).astype(np.float32)


def word(id, name, hertz, speaker):
    samples = np.pad(tone(hertz, WORD_SAMPLES), RATE // 4)
    utterance = Utterance(Path(name), name, "", speaker=speaker)
    return Example(id, Clip(utterance, len(samples), samples, RATE), (VOCABULARY.index(name),))


WORDS = [word(0, "up", 1000, "ann"), word(1, "other", 2000, "ann"), word(2, "other", 3000, "bo")]


def windows():
    return DetectionWindows(
        WORDS, Tape([negative_clip(tone(500, 9 * RATE), RATE)]), VOCABULARY, RATE, 0
    )


def drawn(example, monkeypatch=None, kind=None):
    if kind:
        monkeypatch.setattr(detection_windows, "_SHARES", {kind: 1})
    own = windows()
    found = [
        own(step, own.examples[example], own.examples[example].clip.read()) for step in range(60)
    ]
    assert {(window.shape, window.dtype.name) for window in found} == {((RATE,), "float32")}
    return found


def pitches(samples):
    """Of each 10 ms that has sound."""
    spectra = np.abs(np.fft.rfft(samples[: len(samples) // 160 * 160].reshape(-1, 160)))
    return 100 * spectra.argmax(1)[spectra.max(1) > 5]


def test_a_keyword_is_whole_with_a_pause_on_each_side_at_any_such_place():
    spans = np.array([np.flatnonzero(window)[[0, -1]] for window in drawn(0)]) / RATE
    np.testing.assert_allclose(np.diff(spans), 0.5, atol=0.001)
    assert 0.099 < spans.min() < 0.13 and 0.87 < spans.max() < 0.901


def test_a_cut_keyword_keeps_too_little_to_be_one(monkeypatch):
    kept = [np.count_nonzero(window) for window in drawn(-1, monkeypatch, "cut")]
    assert min(kept) > 0 and max(kept) <= MOST_OF_A_KEYWORD * WORD_SAMPLES


def test_a_longer_word_has_more_sound_than_the_keyword_and_no_pause(monkeypatch):
    for window in drawn(-1, monkeypatch, "longer"):
        assert len(found := pitches(window)) >= 56 and (found == 1000).sum() >= 35
        assert np.ptp(np.flatnonzero(window)) / 160 < len(found) + 6


def test_the_tape_is_heard_in_other_voices(monkeypatch):
    found = [np.abs(np.fft.rfft(w)).argmax() for w in drawn(-1, monkeypatch, "tape")]
    assert 375 < min(found) < 420 and 600 < max(found) < 665


@pytest.mark.parametrize(("voice", "expected"), [(0, {1000, 2000}), (2, {3000})])
def test_made_up_talk_keeps_to_one_speaker(voice, expected, rng):
    talk = MadeUpTalk(WORDS)
    assert {np.median(pitches(own)) for own in talk.syllables(WORDS[voice], 20, rng)} == expected


def test_a_window_depends_only_on_its_step_and_example():
    one, other = windows(), windows()
    blank = one.examples[-1]
    forward = [one(step, blank, None) for step in range(30)]
    backward = [other(step, blank, None) for step in reversed(range(30))]
    np.testing.assert_array_equal(forward, backward[::-1])
    assert len({window.tobytes() for window in forward}) == 30
