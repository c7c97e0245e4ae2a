"""The detector's logic, around stand-in scorers whose answers are known."""

import itertools

import numpy as np
import pytest
import soundfile
from conftest import RATE, beeps, write_manifest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from kws_jax.data.clips import Clip
from kws_jax.data.negatives import Tape, read_negatives
from kws_jax.data.utterance import Utterance
from kws_jax.data.word_stream import WordStream
from kws_jax.errors import UserError
from kws_jax.inference.detector import Detector, DetectorSettings


def settings_of(window, hop, smoothing, cooldown, threshold=0.6):
    return DetectorSettings(("up", "_unknown_", "down"), RATE, window, hop, smoothing, cooldown).at(
        threshold
    )


def scorer_of(window):
    """Hears "up" in a positive window and "down" in a negative one."""

    def score(samples, hop):
        level = sliding_window_view(samples, window)[::hop].sum(1, dtype=float) / np.sqrt(window)
        return special.softmax(np.stack([6 * level, np.ones(len(level)), -6 * level], 1), 1)

    return score


def events_by_definition(samples, settings):
    window, hop = settings.window_samples, settings.hop_samples
    padded = np.pad(samples, (window, window // 2))
    history, events, last = [np.zeros(2)] * settings.smoothing_windows, [], -np.inf
    for end in range(hop, len(padded) - window + 1, hop):
        history.append(scorer_of(window)(padded[end : end + window], hop)[0, ::2])
        up, down = np.mean(history[-settings.smoothing_windows :], 0)
        if max(up, down) >= settings.threshold and end - last >= settings.cooldown_samples:
            events.append((min(end, len(samples)) / RATE, "up" if up > down else "down"))
            last = end
    return events


@pytest.mark.parametrize("seed", range(12))
def test_events_follow_the_definition_however_the_stream_is_cut(seed):
    rng = np.random.default_rng(seed)
    window = int(rng.integers(20, 200))
    sizes = rng.integers(1, window + 1), rng.integers(1, 4), rng.integers(1, 2 * window)
    settings = settings_of(window, *map(int, sizes))
    samples = rng.uniform(-0.9, 0.9, 5000).astype(np.float32)
    expected = events_by_definition(samples, settings)
    detector = Detector(scorer_of(window), settings, RATE)
    assert len(expected) > 3
    for cuts in [], np.sort(rng.integers(0, 5000, 300)), range(5000):
        assert [event[:2] for event in detector.events(np.split(samples, cuts))] == expected


def test_cuts_do_not_matter_at_another_rate_either(rng):
    pcm = rng.integers(-(2**14), 2**14, (44_100, 2), np.int16) * 2
    detector = Detector(scorer_of(400), settings_of(400, 80, 2, 400, 0.5), 44_100)
    whole = list(detector.events([pcm]))
    cut = list(detector.events(np.split(pcm, np.sort(rng.integers(0, len(pcm), 100)))))
    assert len(whole) > 3 and cut == whole


def test_a_reset_forgets_the_audio_the_smoothing_and_the_cooldown():
    detector = Detector(scorer_of(100), settings_of(100, 10, 3, 1000), RATE)
    first = detector.feed(word := np.full(100, 0.5))
    detector.reset()
    assert len(first) == 1 and detector.feed(np.zeros(500)) == []
    detector.reset()
    assert detector.feed(word) == first


def clip_of(samples, word="ab"):
    samples = np.asarray(samples, np.float32)
    return Clip(Utterance("clip", "", "", label=word), len(samples), samples, RATE)


def test_a_tape_reads_as_its_clips_joined(rng):
    parts = [rng.normal(size=size).astype(np.float32) for size in (5, 1, 30, 7)]
    tape, joined = Tape([*map(clip_of, parts)]), np.pad(np.concatenate(parts), 50)
    for start, count in itertools.product(range(-9, 43, 3), (10, 45)):
        np.testing.assert_array_equal(tape.read(start, count), joined[50 + start :][:count])


@pytest.mark.parametrize("snr_db", [0, 10])
def test_a_word_stream_has_the_stated_snr_and_times(snr_db, rng):
    word = beeps("ab").astype(np.float32)
    noise, place = rng.normal(size=9999).astype(np.float32), 0
    for spoken, samples in WordStream([clip_of(word)] * 3, noise, snr_db, RATE):
        added = samples[spoken.clip_start - place :][: len(word)] - word
        assert 10 * np.log10(word.var() / added.var()) == pytest.approx(snr_db, abs=0.1)
        assert (spoken.word_end - spoken.clip_start) / RATE == pytest.approx(0.36, abs=0.04)
        place += len(samples)


def test_negatives_that_say_a_keyword_are_left_out_and_the_rest_are_split(tmp_path, rng):
    texts = ["No, thanks.", "turn the LIGHTS ON", "no's", "nothing", "lights", "a note", "snow"]
    rows = [{"audio_filepath": f"{index}.wav", "text": text} for index, text in enumerate(texts)]
    for row in rows:
        soundfile.write(tmp_path / row["audio_filepath"], rng.normal(0, 0.1, 25 * 8000), 8000)
    write_manifest(tmp_path / "train.jsonl", rows)
    found = read_negatives(str(tmp_path), ["no", "Lights On"], 8000)
    assert found.with_keyword == 3
    assert {clip.utterance.audio.stem for clip in found.clips} == set("3456")
    assert sum(map(found.hours, found.splits)) == pytest.approx(100 / 3600)
    assert all(found.splits.values()) and sum(map(len, found.splits.values())) == len(found.clips)
    with pytest.raises(UserError, match="every utterance holds a keyword"):
        read_negatives(str(tmp_path), [text.split()[0] for text in texts], 8000)
